"""Rewrite the figures in docs/benchmarks from the results file."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import cases, results
from .case import Row
from .chart import draw
from .results import figure

FOLDER = Path(__file__).parents[1] / "docs" / "benchmarks"
_START, _END = "<!-- generated from the results file -->", "<!-- end of generated part -->"

# Each page of tables, with a heading for each file of cases. Other files go on the last page.
_PAGES = {
    "points": {
        "sampling": "Farthest point sampling",
        "neighbours": "Ball query, k nearest neighbours and gathering",
        "point_sets": "Flat batches, grouping, pairs and Chamfer distance",
        "pooling": "RoI point pooling",
        "membership": "Points in boxes",
    },
    "boxes": {
        "overlap": "Overlap and IoU",
        "iou_loss": "IoU loss",
        "suppression": "NMS",
        "box_options": "GIoU, DIoU, NMS options and box fusion",
        "scoring": "Scoring",
    },
    "voxels": {
        "voxels": "Voxels, scatter and RoI-aware pooling",
        "sparse": "Sparse convolution",
        "minkunet": "A MinkUNet through the drop-ins, against `pointbox.nn`",
        "sparse_layers": "Single sparse layers",
    },
    "system": {
        "detector": "Whole detectors",
        "onnx": "ONNX Runtime",
        "cliffs": "Where time could grow faster than the work",
        "frameworks": "Call overhead",
        "files": "Folders of scans, from the command line",
        "startup": "Start-up",
    },
}
_TITLES = {
    "points": "Speed of the point operators",
    "boxes": "Speed of the box operators",
    "voxels": "Speed of voxels and sparse convolution",
    "system": "Speed of models, calls and start-up",
}
_LEGEND = (
    "A bold ratio is the peer's time over pointbox's, so above 1x pointbox is faster.\n"
    "[Method](method.md) explains the columns."
)
_UNLISTED = ("floors",)  # they measure the hardware, not pointbox
_HEADLINES = (
    *("second_1_f32", "centerpoint_1_f32", "centerpoint_4_f16", "centerpoint_4_train_amp"),
    *("voxels_347k", "scatter_max_347k", "roiaware_128", "fps_120k", "ball_120k", "knn_120k"),
    *("pool_8x128", "overlap_9000", "iou_2048", "nms_9000", "kitti_val"),
)


def write(rows: Sequence[Row], folder: Path) -> None:
    """Rows of cases that no longer exist are left out."""
    order, families = list(cases.collect()), cases.families()
    rows = sorted((r for r in rows if r["case"] in order), key=lambda r: order.index(r["case"]))
    rows = [row for row in rows if "error" not in row]
    _write_overview(rows, folder / "performance.md")
    known = {*_UNLISTED, *(family for headings in _PAGES.values() for family in headings)}
    others = {family: family.title() for family in families.values() if family not in known}
    for page, headings in _PAGES.items():
        blocks = [_START, f"# {_TITLES[page]}", _LEGEND]
        for family, heading in (headings | (others if page == "system" else {})).items():
            if chosen := [row for row in rows if families[row["case"]] == family]:
                blocks += [f"## {heading}", *_tables(chosen)]
        (folder / f"{page}.md").write_text("\n\n".join(blocks) + "\n", "utf-8")


def _write_overview(rows: Sequence[Row], page: Path) -> None:
    compared = [row for row in rows if results.ratios(row) and row["group"] != "onnx"]
    compared = [row for row in compared if "pointbox" not in row["peers"]]  # which is no peer
    compared.sort(key=lambda row: row["device"] != "gpu")
    headlines = [row for row in compared if row["case"] in _HEADLINES]
    losses = [row for row in compared if min(results.ratios(row).values()) < 1]
    blocks = ["## Headline figures", _table([*map(_summary, headlines)])]
    blocks += ["## Where a peer wins", _table([*map(_summary, losses)])]
    if draw(_by_setting(compared), chart := page.with_suffix(".svg")):
        blocks += ["## Every workload", f"![pointbox's speed beside each peer's]({chart.name})"]
    before, rest = page.read_text("utf-8").split(_START)
    page.write_text("\n\n".join([before + _START, *blocks, _END + rest.split(_END)[1]]), "utf-8")


def _summary(row: Row) -> dict[str, str]:
    """A row against its fastest peer."""
    peer, ratio = min(results.ratios(row).items(), key=lambda item: item[1])
    return {
        "Case": f"`{row['case']}`",
        "Work": row["work"],
        "Hardware": row["hardware"].removeprefix("NVIDIA "),
        "pointbox, ms": figure(row["ms"]),
        "Fastest peer": peer,
        "Ratio": f"**{figure(ratio)}x**",
    }


def _by_setting(rows: Sequence[Row]) -> dict[str, list[Row]]:
    settings: dict[str, list[Row]] = {}
    for row in sorted(rows, key=lambda row: (row["device"] != "gpu", -(row["threads"] or 0))):
        threads = f", {row['threads']} thread{'s' * (row['threads'] > 1)}" if row["threads"] else ""
        settings.setdefault(f"{row['hardware']}{threads}, {row['data']}", []).append(row)
    return settings


def _tables(rows: Sequence[Row]) -> Iterator[str]:
    for title, chosen in _by_setting(rows).items():
        peers = [item for row in chosen for item in row.get("peers", {}).items()]
        software = {item for row in chosen for item in row["software"]}
        software |= {
            f"{name.split(',')[0]} {peer['version']}" for name, peer in peers if "ms" in peer
        }
        others = {row["case"]: row for row in chosen}
        yield f"**{title}.** {', '.join(sorted(software, key=str.lower))}."
        yield _table([_cells(row, others) for row in chosen])


def _cells(row: Row, others: dict[str, Row]) -> dict[str, str]:
    cells = {"Case": f"`{row['case']}`", "Work": row["work"]}
    if "cold_s" in row:
        return cells | {f"{c.title()} cache, s": figure(row[f"{c}_s"]) for c in ("cold", "warm")}
    cells["pointbox, ms"] = figure(row["ms"])
    cells["Fill, ms"] = figure(row["fill_ms"]) if "fill_ms" in row else ""
    cells["Peak, MB"] = figure(row["peak_mb"]) if "peak_mb" in row else ""
    ratios = results.ratios(row)
    for name, peer in row["peers"].items():
        title = "Baseline" if name == "pointbox" else name
        if name in ratios:
            cells[f"{title}, ms"] = f"{figure(peer['ms'])} (**{figure(ratios[name])}x**)"
            cells[f"{title}, MB"] = figure(peer["peak_mb"]) if "peak_mb" in peer else ""
        elif peer["note"] != "not installed":
            cells[f"{title}, ms"] = peer["note"].partition(":")[0]
    if base := others.get(row.get("base", "")):
        time, memory = (figure(row[key] / base[key]) for key in ("ms", "peak_mb"))
        cells["Growth"] = f"{time}x the time and {memory}x the memory of `{base['case']}`"
    return cells


def _table(rows: Sequence[dict[str, str]]) -> str:
    if not rows:
        return "No such case is recorded."
    columns = list(dict.fromkeys(column for row in rows for column, text in row.items() if text))
    lines = [columns, ["---"] * len(columns), *([row.get(c, "") for c in columns] for row in rows)]
    return "\n".join(
        "| " + " | ".join(c.replace("|", r"\|") for c in line) + " |" for line in lines
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("--results", type=Path, default=results.PATH)
    write(results.load(parser.parse_args().results), FOLDER)
