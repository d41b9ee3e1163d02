"""A cloud and a set of boxes, as files hold them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._core.operator import Array
from .._frameworks.numpy import unmasked
from ._files import FormatError
from ._names import BOX, XYZ, repeated, standard_names


class Fields(dict[str, Array]):
    """Columns by name, which remember what a reader saw in each row."""

    as_read: Array | None = None
    """The rows of KITTI's labels, by which their writer tells which boxes have moved."""


@dataclass(eq=False)
class Cloud:
    """Points with their other columns. ``cloud[rows]`` picks points, by indices, mask or slice.

    An operator takes it in the place of its `xyz`.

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

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return _as_array(self.xyz, dtype, copy)

    def with_fields(self, fields: Mapping[str, Array] | None = None, /, **named: Array) -> "Cloud":
        """A cloud with columns added or replaced. It keeps the coordinate system and the scales.

        Examples:
            >>> cloud = Cloud([[0, 0, 2.5]], {"intensity": [7]})
            >>> list(cloud.with_fields(height=cloud.xyz[:, 2] - 1).fields)
            ['intensity', 'height']
        """
        return replace(self, fields={**self.fields, **(fields or {}), **named})


@dataclass(eq=False)
class Boxes:
    """Boxes with their other columns. ``boxes[rows]`` picks boxes, by indices, mask or slice.

    An operator takes it in the place of its `boxes`.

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
        fields = Fields({name: column[rows] for name, column in self.fields.items()})
        if (as_read := rows_as_read(self)) is not None:
            fields.as_read = as_read[rows]
        return Boxes(self.boxes[rows], scores, labels, fields)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return _as_array(self.boxes, dtype, copy)

    def with_fields(self, fields: Mapping[str, Array] | None = None, /, **named: Array) -> "Boxes":
        """The same boxes with columns added or replaced."""
        merged = Fields({**self.fields, **(fields or {}), **named})
        merged.as_read = rows_as_read(self)
        return replace(self, fields=merged)


def rows_as_read(boxes: Boxes) -> Array | None:
    """`Fields.as_read`, unless the caller has changed the number of rows."""
    rows = getattr(boxes.fields, "as_read", None)
    return rows if rows is not None and len(rows) == len(boxes) else None


def _as_array(array: Array, dtype: Any, copy: bool | None) -> Array:
    return np.array(array, dtype) if copy else np.asarray(array, dtype)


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
    checked = Fields({name: _column(f"the field {name!r}", a, rows) for name, a in fields.items()})
    checked.as_read = getattr(fields, "as_read", None)
    return checked


def _split_off(
    columns: dict[str, Array], required: Sequence[str]
) -> tuple[Array, dict[str, Array]]:
    """The required columns side by side, under whichever names they have, and the others."""
    names = standard_names([*columns], required)
    if names is None:
        missing = next(name for name in required if name not in map(str.lower, columns))
        raise FormatError(f"it has no column {missing}, only {', '.join(columns):.200}.")
    if twice := repeated(names):
        raise FormatError(f"it names the column {twice!r} twice.")
    named = dict(zip(names, columns.values(), strict=True))
    return np.stack([named.pop(name) for name in required], axis=1), named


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
    xyz, fields = _split_off(columns, XYZ)
    return Cloud(xyz, fields, _headers=headers)


def boxes_of(columns: dict[str, Array]) -> Boxes:
    """Boxes from named columns."""
    boxes, fields = _split_off(columns, BOX)
    scores, labels = fields.pop("score", None), fields.pop("label", None)
    if labels is not None and labels.dtype.kind == "S":
        labels = np.char.decode(labels, "utf-8", "backslashreplace")
    if labels is not None and labels.dtype.kind == "f" and fits(labels, np.int64):
        labels = labels.astype(np.int64)
    return Boxes(boxes, scores, labels, fields)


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
