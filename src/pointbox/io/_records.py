"""A cloud and a set of boxes, as files hold them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._core.operator import Array
from .._frameworks.numpy import unmasked
from ._files import FormatError

XYZ = ("x", "y", "z")
BOX = (*XYZ, "dx", "dy", "dz", "yaw")


@dataclass(eq=False)
class Cloud:
    """Points with their other columns. ``cloud[rows]`` picks points, by indices, mask or slice.

    Attributes:
        xyz: ``(N, 3)``, in the file's own number type.
        fields: The other columns by name, each ``(N,)``.
    """

    xyz: Array
    fields: dict[str, Array] = field(default_factory=dict)
    # By format, what its reader leaves for its writer, such as a LAS file's coordinate system.
    _headers: Mapping[str, Any] = field(default_factory=dict, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        self.xyz = _matrix("xyz", self.xyz, XYZ)
        self.fields = _fields(self.fields, len(self), XYZ)

    def __len__(self) -> int:
        return len(self.xyz)

    def __getitem__(self, rows: Any) -> "Cloud":
        _check_rows(rows, "cloud", "xyz")
        fields = {name: column[rows] for name, column in self.fields.items()}
        return Cloud(self.xyz[rows], fields, _headers=self._headers)


@dataclass(eq=False)
class Boxes:
    """Boxes with their other columns. ``boxes[rows]`` picks boxes, by indices, mask or slice.

    Attributes:
        boxes: ``(M, 7)`` as x, y, z, dx, dy, dz, yaw, with z at the centre.
        scores: ``(M,)`` numbers, or None.
        labels: ``(M,)`` integers or strings, or None.
        fields: The other columns by name, each ``(M,)``.
    """

    boxes: Array
    scores: Array | None = None
    labels: Array | None = None
    fields: dict[str, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.boxes = _matrix("boxes", self.boxes, BOX)
        if self.scores is not None:
            self.scores = _column("`scores`", self.scores, len(self))
        if self.labels is not None:
            self.labels = _column("`labels`", self.labels, len(self))
        self.fields = _fields(self.fields, len(self), (*BOX, "score", "label"))

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: Any) -> "Boxes":
        _check_rows(rows, "boxes", "boxes")
        scores, labels = (None if a is None else a[rows] for a in (self.scores, self.labels))
        fields = {name: column[rows] for name, column in self.fields.items()}
        return Boxes(self.boxes[rows], scores, labels, fields)


def _check_rows(rows: Any, name: str, array: str) -> None:
    """Refuse an index that does not pick rows. NumPy refuses one that is out of range."""
    if isinstance(rows, tuple) and len(rows) == 1:  # as np.nonzero gives
        (rows,) = rows
    if isinstance(rows, slice) or rows is ...:
        return
    if isinstance(rows, tuple) or np.ndim(rows) != 1:
        got = f"shape {tuple(rows.shape)}" if getattr(rows, "ndim", 0) else f"{rows!r:.40}"
        raise TypeError(
            f"`{name}[rows]` takes a slice, a mask or indices along one axis, got {got}. One row "
            f"is `{name}[[0]]`. The arrays are `{name}.{array}` and `{name}.fields[name]`."
        )


def _matrix(name: str, values: Array, columns: Sequence[str]) -> Array:
    array = unmasked(values)
    if array.ndim != 2 or array.shape[1] != len(columns) or array.dtype.kind not in "fiu":
        raise FormatError(
            f"`{name}` must be numbers of shape (N, {len(columns)}), "
            f"got {array.dtype} of shape {array.shape}."
        )
    return array


def _column(name: str, values: Array, rows: int) -> Array:
    array = unmasked(values)
    if array.shape != (rows,):
        raise FormatError(f"{name} must have shape ({rows},), got {array.shape}.")
    return array


def _fields(fields: Mapping[str, Array], rows: int, taken: Sequence[str]) -> dict[str, Array]:
    for name in fields:
        if not isinstance(name, str) or name.lower() in taken:
            raise FormatError(f"a field needs a name other than {', '.join(taken)}, got {name!r}.")
    return {name: _column(f"the field {name!r}", values, rows) for name, values in fields.items()}


def take_columns(columns: dict[str, Array], names: Sequence[str]) -> Array:
    """Remove the named columns, in any letter case, and give them side by side."""
    found = {name.lower(): name for name in columns}
    if missing := [name for name in names if name not in found]:
        raise FormatError(f"it has no column {missing[0]}, only {', '.join(columns):.200}.")
    return np.stack([columns.pop(found[name]) for name in names], axis=1)


def value_names(name: str, count: int) -> list[str]:
    """The names of the columns that a field of `count` values becomes."""
    return [name] if count == 1 else [f"{name}__{i:04d}" for i in range(count)]


def split_records(records: Array) -> dict[str, Array]:
    """Copies of a structured array's columns, in the machine's byte order."""
    columns = {name: records[name] for name in records.dtype.names}
    return {name: np.array(a, a.dtype.newbyteorder("=")) for name, a in columns.items()}


def join_records(columns: Mapping[str, Array]) -> Array:
    """The columns as one structured array."""
    arrays = [a.astype(str) if a.dtype == object else a for a in columns.values()]
    return np.rec.fromarrays(
        arrays, np.dtype([*zip(columns, (a.dtype for a in arrays), strict=True)])
    )


def cloud_of(columns: dict[str, Array], **headers: Any) -> Cloud:
    """A cloud from named columns."""
    return Cloud(take_columns(columns, XYZ), columns, _headers=headers)


def columns_of(cloud: Cloud) -> dict[str, Array]:
    """All of a cloud's columns by name."""
    return dict(zip(XYZ, cloud.xyz.T, strict=True)) | cloud.fields


def fits(column: Array, dtype: Any) -> bool:
    """Whether a type holds every value of a column exactly."""
    if column.dtype.kind not in "biuf":
        return False
    with np.errstate(all="ignore"):
        cast = column.astype(dtype)
        same = (cast == column) & (cast.astype(column.dtype) == column)
    return bool((same | ((cast != cast) & (column != column))).all())


def narrowed(columns: Mapping[str, Array], types: str, kind: str) -> dict[str, Array]:
    """Each column in its own type if that is among `types`, or else in the first that holds it."""
    allowed = [np.dtype(code) for code in types.split()]
    result = {}
    for name, column in columns.items():
        choices = (t for t in allowed if fits(column, t))
        dtype = column.dtype if column.dtype in allowed else next(choices, None)
        if dtype is None:
            raise FormatError(f"{kind} cannot hold the values of the field {name!r}. CSV can.")
        result[name] = column.astype(dtype, copy=False)
    return result


def plain_names(columns: Mapping[str, Array], longest: int = 255) -> dict[str, Array]:
    """The columns under names that are single ASCII words, as binary formats' headers need."""
    result: dict[str, Array] = {}
    for name, column in columns.items():
        word = "".join(c if c.isascii() and c.isalnum() else "_" for c in name)[:longest]
        if word in result or not word.strip("_"):
            word = f"column{len(result) + 1}"
        result[word] = column
    return result
