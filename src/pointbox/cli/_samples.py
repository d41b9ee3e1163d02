"""Reads detections and labels where one of them is nuScenes' JSON, which holds many frames."""

import argparse
from pathlib import Path

from .. import io
from ..io._nuscenes import read_samples, to_vehicle
from ..io._nuscenes_tables import samples_of_scenes
from ._errors import UserError
from ._frames import files_by_frame, read_list
from ._inputs import Names, read_labels
from ._progress import count_frames, frame_bar, notice

_SPLIT_SIZES = (6019, 28130, 81, 323)  # the samples of val, train, mini_val and mini_train

Samples = dict[str, io.Boxes]


def is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json" and not path.is_dir()


def find_tables(labels: Path) -> Path | None:
    """The folder of nuScenes' tables that `labels` is, or holds."""
    found = [labels] if (labels / "sample.json").is_file() else []
    found = found or sorted(path.parent for path in labels.glob("v1.0-*/sample.json"))
    if len(found) > 1:
        raise UserError(f"{labels} has {' and '.join(p.name for p in found)}. Name one of them.")
    return found[0] if found else None


def read_both(arguments: argparse.Namespace) -> tuple[Samples, Samples]:
    """In the vehicle's frame. Only results that go with the tables are taken to be in the map's."""
    detections, labels, listed = arguments.detections, arguments.labels, arguments.frames
    found = _read(detections, arguments.columns, "--columns", arguments)
    if not found:
        raise UserError(f"{detections} has no frame.")
    names = read_list(listed) if listed else None
    if tables := find_tables(labels):
        names = names or _whole_scenes(tables, found)
        _check_frames(detections, names, found)
        poses = io.read_nuscenes_poses(tables, names, level=is_json(detections))
        truth = io.read_nuscenes_labels(tables, poses)
        for token in names if is_json(detections) else ():
            found[token] = to_vehicle(found[token], poses, token)
    else:
        truth = _read(labels, arguments.label_columns, "--label-columns", arguments)
        names = names or [*dict.fromkeys([*found, *truth])]
        _check_frames(labels, names, truth)
        _check_frames(detections, names, found)
    chosen = {*names}
    found = {token: boxes for token, boxes in found.items() if token in chosen}
    return found, {token: truth[token] for token in found}


def _read(place: Path, columns: Names, option: str, arguments: argparse.Namespace) -> Samples:
    if is_json(place):
        return dict(frame_bar(read_samples(place)))
    files = files_by_frame(place, arguments.frames, arguments.output)
    return {
        name: read_labels(files[name], None, columns, option) for name in frame_bar(sorted(files))
    }


def _whole_scenes(tables: Path, found: Samples) -> list[str]:
    names = samples_of_scenes(tables, found)
    if len(names) not in _SPLIT_SIZES:
        notice(
            f"the scenes of these results have {len(names):,} samples, so they are no official "
            f"split. The validation split has {_SPLIT_SIZES[0]:,}."
        )
    return names


def _check_frames(place: Path, names: list[str], samples: Samples) -> None:
    if missing := [name for name in names if name not in samples]:
        raise UserError(
            f"{place} lacks {count_frames(missing, names)}. Add them, or list the frames to score "
            f"with --frames."
        )
