"""Time pointbox beside the installed peers, and update those rows of the results file."""

import argparse
import multiprocessing
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from . import cases, data, devices, results
from .case import Options, Row, describe
from .results import figure
from .worker import identify, measure

_SECONDS = {"gpu": 0.15, "cpu": 0.4}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--device", choices=list(_SECONDS), help="default: all at hand")
    add("--group", nargs="+", choices=cases.GROUPS, default=cases.GROUPS, help="default: all")
    add("--only", metavar="PATTERN", default="", help="a regular expression to find in case names")
    add("--seconds", type=float, help="how long to time each side (default: GPU 0.15, CPU 0.4)")
    add("--timeout", type=float, default=300, help="seconds after which a case counts as hung")
    add("--profile", action="store_true", help="also print the time of each GPU kernel")
    add("--results", type=Path, default=results.PATH, help="default: benchmarks/results.jsonl")
    args = parser.parse_args()

    worker = _new_worker()
    chosen = [
        (name, device)
        for device in ([args.device] if args.device else worker.submit(devices.at_hand).result())
        for name, (group, case) in cases.collect().items()
        if group in args.group and device in case.devices and re.search(args.only, name)
    ]
    if not chosen:
        parser.error("no case matches")
    print(f"{len(chosen)} rows, on the {data.SOURCE}. Times are in ms.", flush=True)
    failures = 0
    for name, device in chosen:
        options = Options(_SECONDS[device] if args.seconds is None else args.seconds, args.profile)
        try:
            row = worker.submit(measure, name, device, options, args.timeout).result()
        except Exception as error:  # it crashed or hung, or left its GPU unusable
            worker.shutdown()
            worker = _new_worker()
            row = worker.submit(identify, name, device).result() | {"error": describe(error)}
        print(f"{device} {name:<18} {_summary(row)}", flush=True)
        if "skipped" in row:
            continue
        for kernel, launches, microseconds in row.pop("kernels", ()):
            print(f"{microseconds:>20.1f} us {launches:>4.3g} x {kernel[:70]}", flush=True)
        results.update(args.results, row)
        failures += "error" in row or any("disagrees" in p for p in row.get("peers", {}).values())
    worker.shutdown()
    if failures:
        print(f"{failures} rows failed, or disagree with a peer.")
    return 1 if failures else 0


def _new_worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _summary(row: Row) -> str:
    if "skipped" in row:
        return f"skipped: {row['skipped']}"
    if "error" in row:
        return f"FAILED {row['error']}"
    if "cold_s" in row:
        return f"cold {row['cold_s']:.3f} s, warm {row['warm_s']:.3f} s {results.verdict(row)}"
    ratios = results.ratios(row)
    parts = [f"{figure(row['ms']):>7}"]
    if "peak_mb" in row:
        parts.append(f"{figure(row['peak_mb'])} MB")
    if "fill_ms" in row:
        parts.append(f"fill {figure(row['fill_ms'])}")
    for name, peer in row["peers"].items():
        if name in ratios:
            parts.append(f"{name} {figure(peer['ms'])} = {figure(ratios[name])}x")
        else:
            parts.append(f"{name} {peer['note'].removesuffix(': a run would take many seconds')}")
    if "floor" in row:
        parts.append(f"{results.target(row)}: {results.verdict(row)}")
    return " | ".join(parts)


if __name__ == "__main__":
    sys.exit(main())
