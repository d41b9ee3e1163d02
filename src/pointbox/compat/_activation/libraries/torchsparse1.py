"""The package that stands in for torchsparse 1.4 and 2.0."""

from ..importing import Package, copy_from
from ..torchsparse_modules import modules
from ..versions import Version

_DOWNSAMPLE = copy_from("._torchsparse.version1", "spdownsample")
_MORE = {
    "": copy_from("._torchsparse.tensor", "PointTensor"),
    ".nn.functional": _DOWNSAMPLE,
    ".nn.functional.downsample": _DOWNSAMPLE,
}

HOOKS = Version(
    packages=[Package("torchsparse", "1.4.0", modules("version1", _MORE))],
    needed_by=("mmdet3d",),
    choices=(
        "pointbox has two drop-ins for it, whose columns come in different orders. Name one: "
        "`--compat torchsparse1` for versions 1.4 and 2.0 (x, y, z, batch), or "
        "`--compat torchsparse2` for 2.1 (batch, x, y, z)."
    ),
)
