"""Keeps the results, and makes the docs' table from them."""

import json
from collections import Counter
from itertools import groupby
from pathlib import Path

from .repositories import Repositories, models
from .toolboxes import ROOT, Result

RESULTS = Path(__file__).with_name("results.jsonl")
PAGE = ROOT / "docs" / "reference" / "models.md"
METHOD = Path(__file__).with_name("method.md")
REPOSITORIES = Path(__file__).with_name("repositories.md")

RUNS, HELPED, FAILS, NOT_RUN = STATES = "Runs", "Runs with help", "Does not run", "Not run"
CAUSES = {
    # Words of an error: what they mean. Any other error is shown as it is.
    "'torchvision' has no attribute": "Needs torchvision's DeepLabV3, and a checkpoint for it",
    "'final_box_dicts'": "Its detector cannot predict with the anchor head that it is given",
    "deepcopy protocol": "It predicts, but is for inference only: its head cannot train",
    "'../dataset_configs/": "The config names a base file that does not exist",
}


def load():
    lines = RESULTS.read_text("utf-8").splitlines() if RESULTS.exists() else []
    return {result[:2]: result for result in (Result(**json.loads(line)) for line in lines)}


def save(result):
    results = sorted((load() | {result[:2]: result}).values())
    partial = RESULTS.with_suffix(".partial")
    partial.write_text("".join(json.dumps(each._asdict()) + "\n" for each in results), "utf-8")
    partial.replace(RESULTS)


def page(toolboxes):
    results, totals, sections = load(), [], []
    for toolbox in toolboxes:
        found = {
            config: _verdict(results.get((toolbox.name, config))) for config in toolbox.configs()
        }
        counts = Counter(state for state, _ in found.values())
        totals.append([toolbox.name, len(found), *(counts[state] for state in STATES)])
        sections += [f"## {toolbox.name}", *_tables(found)]
    parts = [
        "<!-- Written by `make models`, from tests_clients/models. -->",
        "# Models",
        "Each lidar config of mmdetection3d 1.4.0 and of OpenPCDet, run on the "
        "[drop-ins](../drop-ins/index.md)\nand with no compiled extension.",
        _table(["Toolbox", "Configs", *STATES], totals),
        METHOD.read_text("utf-8").strip(),
        *sections,
        "## Other repositories",
        REPOSITORIES.read_text("utf-8").strip(),
        _table(["Repository", "Model", "Needs", "Result", "Remark"], _repositories(results)),
    ]
    return "\n\n".join(parts) + "\n"


def _repositories(results):
    for key, model in models().items():
        verdict = _verdict(results.get((Repositories.name, key)))
        yield [model.repository, model.name, model.needs, *verdict]


def _verdict(result):
    if result is None:
        return NOT_RUN, ""
    if result.runs:
        return HELPED if result.remark else RUNS, result.remark
    error = "`" + result.remark.replace("`", "'").replace("|", "/") + "`"
    return FAILS, next((cause for words, cause in CAUSES.items() if words in result.remark), error)


def _tables(verdicts):
    running = [Path(config) for config, (state, _) in verdicts.items() if state == RUNS]
    folders = [
        [f"`{folder}`", "<br>".join(f"`{file.stem}`" for file in files)]
        for folder, files in groupby(running, lambda file: file.parent.name)
    ]
    others = [[f"`{config}`", *each] for config, each in verdicts.items() if each[0] != RUNS]
    return [
        _table(["Config", "Result", "Why"], others),
        _table(["Folder", "Configs that run"], folders),
    ]


def _table(heads, rows):
    return "\n".join(
        f"| {' | '.join(map(str, row))} |" for row in [heads, ["---"] * len(heads), *rows]
    )
