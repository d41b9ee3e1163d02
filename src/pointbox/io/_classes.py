"""Each point's class: arrays of them, their names, and SemanticKITTI's .label files."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._core.dispatch import framework_of
from .._core.operator import Array
from .._frameworks.numpy import has_masked
from ._arrays import load_npy
from ._files import FormatError, format_of, naming, size_of
from ._records import fits
from ._replacing import replacing

ClassNames: TypeAlias = Sequence[str] | Mapping[Any, str]

FORMATS = ("label", "npy")

_SEMANTIC_KITTI = {
    "unlabeled": (0, 1, 52, 99),
    "car": (10, 252),
    "bicycle": (11,),
    "motorcycle": (15,),
    "truck": (18, 258),
    "other-vehicle": (13, 16, 20, 256, 257, 259),
    "person": (30, 254),
    "bicyclist": (31, 253),
    "motorcyclist": (32, 255),
    "road": (40, 60),
    "parking": (44,),
    "sidewalk": (48,),
    "other-ground": (49,),
    "building": (50,),
    "fence": (51,),
    "vegetation": (70,),
    "trunk": (71,),
    "terrain": (72,),
    "pole": (80,),
    "traffic-sign": (81,),
}
SEMANTIC_KITTI: Mapping[int, str] = MappingProxyType(
    {number: name for name, numbers in _SEMANTIC_KITTI.items() for number in numbers}
)
"""By each number in SemanticKITTI's files, the class that its single-scan benchmark counts it as.

The benchmark has 19 classes, and ignores ``"unlabeled"``.
"""


class PointLabels(NamedTuple):
    """Each point's class and instance, as int64."""

    classes: Array
    instances: Array


def read_point_labels(path: str | os.PathLike[str]) -> PointLabels:
    """Read the class and the instance of each point of a scan.

    Args:
        path: A .label file as SemanticKITTI has them, or a .npy array of classes, whose instances
            are 0.

    Raises:
        ValueError: The file is cut off or holds something else.
    """
    path = Path(path)
    with naming(path):
        size = size_of(path)
        if format_of(path.name, FORMATS) == "npy":
            return _read_npy(path)
        if size % 4:
            raise FormatError(f"it is cut off or no .label file: {size:,} bytes are not 4 a point.")
        halves = np.fromfile(path, "<u2").reshape(-1, 2)
        return PointLabels(halves[:, 0].astype(np.int64), halves[:, 1].astype(np.int64))


def _read_npy(path: Path) -> PointLabels:
    content = load_npy(path)
    if isinstance(content, dict) or content.shape[1:] not in ((), (1,)) or not content.ndim:
        raise FormatError("it must hold one class a point, in an array of shape (N,).")
    if not fits(content, np.int64):
        raise FormatError("its classes must be whole numbers.")
    return PointLabels(content.ravel().astype(np.int64), np.zeros(len(content), np.int64))


def write_point_labels(
    path: str | os.PathLike[str], classes: Array, instances: Array | None = None
) -> None:
    """Write a .label file. It appears, or is replaced, only once it is whole.

    Args:
        path: Ends in .label.
        classes: ``(N,)`` whole numbers from 0 to 65,535, in any framework.
        instances: Likewise. By default 0.
    """
    path = Path(path)
    with naming(path):
        format_of(path.name, ["label"])
        classes = as_classes("`classes`", classes)
        instances = np.zeros_like(classes) if instances is None else instances
        instances = as_classes("`instances`", instances)
        if classes.ndim != 1 or instances.shape != classes.shape:
            raise FormatError(
                f"`classes` and `instances` must have shape (N,), got {classes.shape} and "
                f"{instances.shape}."
            )
        for name, column in (("classes", classes), ("instances", instances)):
            if not fits(column, np.uint16):
                raise FormatError(f"`{name}` must be whole numbers from 0 to 65,535.")
        with replacing(path) as file:
            file.write(np.stack([classes, instances], axis=1).astype("<u2").tobytes())


def on_host(values: Array) -> Array:
    """An array of any framework and device in NumPy."""
    framework = framework_of(values).NAME
    if framework == "PyTorch":
        values = values.detach().cpu()
        return (values.double() if values.is_floating_point() else values).numpy()
    return values.get() if framework == "CuPy" else np.asarray(values)


def as_classes(where: str, values: Array) -> Array:
    """Classes as a NumPy array of integers or strings."""
    values = values.classes if isinstance(values, PointLabels) else values
    if has_masked(values):
        raise FormatError(f"{where} has masked values. Give them a class, with `filled`.")
    array = on_host(values)
    if array.dtype.kind in "OT":
        array = np.array(array.tolist())
    if array.dtype.kind in "SU":
        return array.astype(str, copy=False)
    if array.dtype.kind in "iu":
        return array
    if not fits(array, np.int64):
        raise FormatError(
            f"{where} must hold classes, as whole numbers or names, got other {array.dtype} "
            f"values. For scores by class, take their argmax."
        )
    return array.astype(np.int64)


def name_table(names: ClassNames) -> dict[Any, str]:
    """The name of each class number."""
    if isinstance(names, str):
        raise TypeError(f"`names` must be a list of names or a dict of them, got {names!r:.40}.")
    pairs = names.items() if isinstance(names, Mapping) else enumerate(names)
    return {number: str(name) for number, name in pairs}
