"""The package that stands in for torchsparse 2.1."""

from ..importing import Package, copy_from, several
from ..torchsparse_modules import modules
from ..versions import Version

_FRONT, _CONFIG = "._torchsparse.version2", "._torchsparse.config"
_MORE = {
    "": several(copy_from(_FRONT, "generative_add"), copy_from(_CONFIG, "tune")),
    ".backend": copy_from("._torchsparse.points", "GPUHashTable"),
    ".nn.functional": copy_from(_CONFIG),
    ".nn.functional.conv.conv_config": copy_from(_CONFIG),
    ".nn.functional.conv_config": copy_from(_CONFIG),
    ".operators": copy_from(_FRONT, "generative_add"),
    ".tensor": copy_from(
        _CONFIG, "get_allow_negative_coordinates", "set_allow_negative_coordinates"
    ),
    ".utils": copy_from(_FRONT, "to_dense"),
    ".utils.tensor_cache": copy_from(_FRONT, "TensorCache"),
}

HOOKS = Version(packages=[Package("torchsparse", "2.1.0", modules("version2", _MORE))])
