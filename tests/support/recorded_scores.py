"""Generated frames, with the scores that the official scorers gave them.

tests/data/scores has those of nuscenes-devkit 1.2.0 and waymo-open-dataset 1.6.4. In waymo_crowds
the boxes overlap many others, lie across the edges of ranges, and some are in no-label zones.
"""

from pathlib import Path

import numpy as np

from pointbox.io import Boxes


def recorded(name):
    """The detections, the labels, and the whole record."""
    record = dict(np.load(Path(__file__).parents[1] / f"data/scores/{name}.npz"))
    return _frames(record, "detection_"), _frames(record, "label_"), record


def _frames(record, side):
    fields = {key.removeprefix(side): a for key, a in record.items() if key.startswith(side)}
    frame, *columns = (fields.pop(key, None) for key in ("frame", "boxes", "scores", "names"))
    if "velocity" in fields:
        fields["vx"], fields["vy"] = fields.pop("velocity").T
    return [Boxes(*columns, fields)[frame == at] for at in range(frame.max() + 1)]
