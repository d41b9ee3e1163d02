"""Rewrite the tables and the chart of docs/benchmarks/performance.md from the results file."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import cases, results
from .case import Row
from .chart import draw
from .results import figure

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks" / "performance.md"
_START, _END = "<!-- generated from the results file -->", "<!-- end of generated part -->"


def write(rows: Sequence[Row], page: Path) -> None:
    """Rows of cases that no longer exist are left out."""
    order = list(cases.collect())
    settings: dict[str, list[Row]] = {}
    rows = sorted((r for r in rows if r["case"] in order), key=lambda r: order.index(r["case"]))
    for row in sorted(rows, key=lambda row: (row["device"] != "gpu", -(row["threads"] or 0))):
        settings.setdefault(_title(row), []).append(row)
    blocks = []
    chart = page.with_suffix(".svg")
    if draw(settings, chart):
        blocks.append(f"![How many times faster pointbox is than each peer]({chart.name})")
    for title, chosen in settings.items():
        blocks += _section(title, chosen)
    before, rest = page.read_text("utf-8").split(_START)
    _, after = rest.split(_END)
    blocks = blocks or ["No results are recorded."]
    page.write_text("\n\n".join([before + _START, *blocks, _END + after]), "utf-8")


def _title(row: Row) -> str:
    threads = f", {row['threads']} thread{'s' * (row['threads'] > 1)}" if row["threads"] else ""
    return f"{row['hardware']}{threads}, {row['data']}"


def _section(title: str, rows: Sequence[Row]) -> Iterator[str]:
    peers = [item for row in rows for item in row.get("peers", {}).items()]
    versions = {f"{name} {peer['version']}" for name, peer in peers if "ms" in peer}
    software = {item for row in rows for item in row["software"]}
    absent = {name for name, peer in peers if peer.get("note") == "not installed"}
    absent -= {name for name, peer in peers if "ms" in peer}
    wins = [
        f"`{row['case']}` ({name}, by {figure(1 / ratio)}x)"
        for row in rows
        for name, ratio in results.ratios(row).items()
        if ratio < 1
    ]
    missed = [f"`{row['case']}`" for row in rows if results.verdict(row) == "MISSED"]
    failed = [f"`{row['case']}` ({row['error']})" for row in rows if "error" in row]
    facts = {
        "Software": sorted(software),
        "Peers measured": sorted(versions) or ["none"],
        "Peers not installed, so not measured": sorted(absent),
        "**A peer wins**": wins or (["on no case"] if versions else []),
        "**Floors and limits missed**": missed or ["none"],
        "**Failed**": failed,
    }
    yield f"### {title}"
    yield "\n".join(f"- {label}: {', '.join(items)}." for label, items in facts.items() if items)
    measured = {row["case"]: row for row in rows if "error" not in row}
    for group, heading in cases.GROUPS.items():
        chosen = [row for row in measured.values() if row["group"] == group]
        if chosen:
            yield f"#### {heading}"
            yield _table([_cells(row, measured, absent) for row in chosen])


def _cells(row: Row, others: dict[str, Row], absent: set[str]) -> dict[str, str]:
    cells = {"Case": f"`{row['case']}`", "Work": row["work"]}
    if "cold_s" in row:
        for cache in ("cold", "warm"):
            limit = row[f"{cache}_limit_s"]
            text = figure(row[f"{cache}_s"]) + (f" (limit {limit:g})" if limit else "")
            cells[f"{cache.title()} cache, s"] = text
        return cells | {"Verdict": results.verdict(row)}
    cells["pointbox, ms"] = figure(row["ms"])
    cells["Fill, ms"] = figure(row["fill_ms"]) if "fill_ms" in row else ""
    cells["Peak, MB"] = figure(row["peak_mb"]) if "peak_mb" in row else ""
    if base := others.get(row.get("base", "")):
        time, memory = (figure(row[key] / base[key]) for key in ("ms", "peak_mb"))
        cells["Growth"] = f"{time}x the time and {memory}x the memory of `{base['case']}`"
    ratios = results.ratios(row)
    for name, peer in row["peers"].items():
        if name in ratios:
            cells[f"{name}, ms"] = f"{figure(peer['ms'])} (**{figure(ratios[name])}x**)"
        elif name not in absent:
            cells[f"{name}, ms"] = peer["note"]
    if "floor" in row:
        cells["Floor / goal"] = f"{results.target(row)}: {results.verdict(row)}"
    return cells


def _table(rows: Sequence[dict[str, str]]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column, text in row.items() if text))
    columns.sort(key=lambda column: column == "Floor / goal")
    lines = [columns, ["---"] * len(columns), *([row.get(c, "") for c in columns] for row in rows)]
    return "\n".join(
        "| " + " | ".join(c.replace("|", r"\|") for c in line) + " |" for line in lines
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("--results", type=Path, default=results.PATH)
    write(results.load(parser.parse_args().results), PAGE)
