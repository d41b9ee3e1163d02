"""The modules that both versions of torchsparse have, for their two declarations."""

from types import ModuleType

from .importing import Hook, copy_from, several

_FUNCTIONS = ("activation", "conv", "count", "crop", "devoxelize", "hash", "pooling", "query")
_LAYERS = ("activation", "conv", "crop", "norm", "pooling")


def _backends(module: ModuleType) -> None:
    """They only tune the library."""
    vars(module).update(benchmark=False, allow_tf32=True, allow_fp16=True, hash_rsv_ratio=2)


def modules(version: str, more: dict[str, Hook]) -> dict[str, Hook]:
    """By their full names. `version` is the front end's file, and `more` has its further names."""

    def of(file: str, names: str) -> Hook:
        return copy_from(f"._torchsparse.{file}", *names.split())

    tensors = several(of(version, "SparseTensor"), of("tensor", "PointTensor cat"))
    layers = several(
        of(version, "Conv3d"),
        of("layers", "BatchNorm GroupNorm LeakyReLU ReLU SiLU"),
        of("layers", "GlobalAvgPool GlobalMaxPool SparseCrop"),
    )
    functions = several(
        of(version, "calc_ti_weights conv3d"),
        of("layers", "global_avg_pool global_max_pool leaky_relu relu silu spcrop"),
        of("points", "spcount spdevoxelize sphash sphashquery spvoxelize"),
    )
    blocks = of(version, "SparseConvBlock SparseConvTransposeBlock SparseResBlock")
    helpers = several(of("tensor", "fapply"), of("points", "get_kernel_offsets"))
    found = {
        "": several(of(version, "SparseTensor"), of("tensor", "cat")),
        ".backbones.modules": blocks,
        ".backbones.modules.blocks": blocks,
        ".backends": _backends,
        **dict.fromkeys([".nn", ".nn.modules", *[f".nn.modules.{f}" for f in _LAYERS]], layers),
        ".nn.functional": functions,
        **{f".nn.functional.{file}": functions for file in (*_FUNCTIONS, "voxelize")},
        **dict.fromkeys([".nn.utils", ".nn.utils.apply", ".nn.utils.kernel"], helpers),
        ".operators": of("tensor", "cat"),
        ".tensor": tensors,
        ".utils": of("data", "make_divisible make_ntuple make_tensor"),
        ".utils.collate": of(version, "sparse_collate sparse_collate_fn"),
        ".utils.quantize": several(of(version, "sparse_quantize"), of("data", "ravel_hash")),
    }
    for name, hook in more.items():
        found[name] = several(found[name], hook) if name in found else hook
    return {f"torchsparse{name}": hook for name, hook in found.items()}
