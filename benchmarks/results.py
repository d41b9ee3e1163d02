"""The results file, in JSON Lines: a row for each case on each machine."""

import json
from pathlib import Path

from .case import FASTEST, FILL, Row

PATH = Path(__file__).with_name("results.jsonl")


def setting(row: Row) -> tuple[str, str, int | None, str]:
    """What rows must share to be compared."""
    return row["device"], row["hardware"], row["threads"], row["data"]


def load(path: Path) -> list[Row]:
    """A later row replaces an earlier one of its case and setting, so files merge with `cat`."""
    lines = path.read_text("utf-8").splitlines() if path.exists() else []
    return list({(row["case"], setting(row)): row for row in map(json.loads, lines)}.values())


def update(path: Path, row: Row) -> None:
    rounded = json.loads(json.dumps(row), parse_float=lambda text: float(f"{float(text):.4g}"))
    rows = {(row["case"], setting(row)): row for row in [*load(path), rounded]}
    path.write_text("".join(json.dumps(row) + "\n" for row in rows.values()), "utf-8")


def ratios(row: Row) -> dict[str, float]:
    """Each measured peer's time over pointbox's."""
    peers = row.get("peers", {})
    return {name: peer["ms"] / row["ms"] for name, peer in peers.items() if "ms" in peer}


def verdict(row: Row) -> str:
    """How a row stands against its target or limits. Empty if it has none."""
    if "cold_s" in row:
        limits = {cache: row[f"{cache}_limit_s"] for cache in ("cold", "warm")}
        met = [row[f"{cache}_s"] <= limit for cache, limit in limits.items() if limit]
        return "" if not met else "met" if all(met) else "MISSED"
    if "floor" not in row:
        return ""
    if row["against"] == FILL:
        ratio = row["fill_ms"] / row["ms"]
    elif row["against"] == FASTEST:
        ratio = min(ratios(row).values(), default=None)
    else:
        ratio = ratios(row).get(row["against"])
    if ratio is None:
        return "not judged"
    if ratio < row["floor"]:
        return "MISSED"
    return "goal met" if row["goal"] and ratio >= row["goal"] else "floor met"


def target(row: Row) -> str:
    if "floor" not in row:
        return ""
    goal = f" / {row['goal']:g}" if row["goal"] else ""
    return f"{row['floor']:g}{goal}{' of fill' if row['against'] == FILL else ''}"


def figure(value: float) -> str:
    """Three significant digits, with no exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{float(f'{value:.3g}'):f}".rstrip("0").rstrip(".")
