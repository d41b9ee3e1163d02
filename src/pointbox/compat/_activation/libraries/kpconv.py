"""KPConv's subsampling and radius neighbours, and GeoTransformer's copy of them."""

from ..importing import Hooks, copy_from

_COMPILED = "._kpconv.extension"

HOOKS = Hooks(
    extensions={
        "cpp_wrappers.cpp_neighbors.radius_neighbors": copy_from(_COMPILED, "batch_query"),
        "cpp_wrappers.cpp_subsampling.grid_subsampling": copy_from(
            _COMPILED, "subsample", "subsample_batch"
        ),
        "geotransformer.ext": copy_from("._kpconv.geotransformer"),
    }
)
