"""The files of tests/data/files, each made after a public report. expected.json has the rules."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pointbox import io

FOLDER = Path(__file__).parents[1] / "data/files"
CASES = json.loads((FOLDER / "expected.json").read_text("utf-8"))["cases"]
# Where a result and an error are both right, these give the error.
REFUSED = {"wide.csv", "id_first.txt", "six_columns.bin", "cut_header.laz", "cut_evlr.las"}


def plain(name):
    return re.sub(r"[\W_]", "", name).lower()


def run(call):
    return [eval(step, vars(io).copy()) for step in call.split("; ")][-1]


@pytest.mark.parametrize("name", CASES)
def test_reported_file(file, tmp_path, monkeypatch, name):
    case = CASES[name]
    for used in re.findall(r"'(.*?)'", case["call"]):
        path = file(used)
        if (FOLDER / used).exists():
            shutil.copy(FOLDER / used, path)
    monkeypatch.chdir(tmp_path)
    if name in REFUSED:
        with pytest.raises(ValueError, match=re.escape(case["error"]["file"])) as error:
            run(case["call"])
        cause = str(error.value).replace(case["error"]["file"], "")
        assert all(re.search(words, cause) for words in case["error"]["words"]), cause
        return

    got = run(case["call"])
    if "xyz" in case:
        assert_allclose(got.xyz, case["xyz"], rtol=0, atol=1e-4)
    else:
        wanted = np.array(case["boxes"])
        assert_allclose(got.boxes[:, :6], wanted[:, :6], rtol=0, atol=0.01)
        assert_allclose(np.exp(1j * got.boxes[:, 6]), np.exp(1j * wanted[:, 6]), atol=0.01)
        assert (got.labels.tolist(), got.scores) == (case["labels"], case["scores"])
    fields = {plain(key): column for key, column in got.fields.items()}
    for key, values in case.get("fields", {}).items():
        if isinstance(values[0], str):
            assert list(map(str, fields[plain(key)])) == values
        else:
            assert_allclose(fields[plain(key)], values, rtol=0, atol=1e-4)
    for values in case.get("fields_by_any_name", {}).values():
        assert values in [column.tolist() for column in fields.values()]
    if "written_counts" in case:
        counts, header = case["written_counts"], Path("out.pcd").read_bytes().decode("latin-1")
        assert f"FIELDS {' '.join(counts)}\n" in header
        assert f"COUNT {' '.join(map(str, counts.values()))}\n" in header
