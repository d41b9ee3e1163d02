"""torchsparse 2.1's global settings.

Only ``kmap_mode``, ``downsample_mode`` and the switch for negative coordinates change a result. The
others tune the library, and are accepted with no effect.
"""

from collections.abc import Mapping
from enum import Enum
from typing import Any

__all__ = [
    "ConvMode",
    "Dataflow",
    "clear_global_conv_config",
    "get_default_conv_config",
    "get_global_conv_config",
    "set_conv_mode",
    "set_downsample_mode",
    "set_global_conv_config",
    "set_kmap_mode",
]

ConvMode = Enum("ConvMode", "mode0 mode1 mode2", start=0)
Dataflow = Enum("Dataflow", "ImplicitGEMM GatherScatter FetchOnDemand CodedCSR", start=0)


class Config(dict[str, Any]):
    """Its entries are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


_DEFAULT = Config(
    kmap_mode="hashmap_on_the_fly",
    downsample_mode="spconv",
    dataflow=Dataflow.ImplicitGEMM,
    ifsort=False,
    split_mask_num=1,
    split_mask_num_bwd=3,
    epsilon=0.0,
    mm_thresh=0,
    FOD_fusion=True,
)


class _Global:
    config: Mapping[str, Any] | None = None
    allows_negatives = False


def modes(config: Mapping[str, Any] | None) -> tuple[str, str, bool]:
    """For a layer that may have its own config: its two modes, and whether negatives count."""
    config = config or _Global.config or _DEFAULT
    kmap_mode = config.get("kmap_mode", _DEFAULT["kmap_mode"])
    downsample_mode = config.get("downsample_mode", _DEFAULT["downsample_mode"])
    return kmap_mode, downsample_mode, _Global.allows_negatives


def get_default_conv_config(conv_mode: Any = None, training: bool = False) -> Config:
    """The defaults themselves: as in the library, a change to them holds at once."""
    return _DEFAULT


def get_global_conv_config() -> Mapping[str, Any] | None:
    return _Global.config


def set_global_conv_config(conv_config: Mapping[str, Any]) -> None:
    _Global.config = conv_config


def clear_global_conv_config() -> None:
    _Global.config = None


def get_allow_negative_coordinates() -> bool:
    return _Global.allows_negatives


def set_allow_negative_coordinates(allow_negative_coordinates: bool) -> None:
    _Global.allows_negatives = allow_negative_coordinates


def set_conv_mode(conv_mode: Any) -> None:
    """Has no effect: it only tunes the library's speed."""


def set_kmap_mode(kmap_mode: str) -> None:
    """Has no effect, as in the library. The config selects the mode."""


def set_downsample_mode(downsample_mode: str) -> None:
    """Has no effect, as in the library. The config selects the mode."""


def tune(*arguments: Any, **options: Any) -> None:
    """Has no effect: pointbox chooses its kernels from a table."""
