"""The docs' examples run, their links lead somewhere, and the API page matches the code."""

import doctest
import importlib
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from backends import require

import pointbox
from pointbox._core import operator

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*/*.md"))]
GUIDE = ROOT / "docs/internals/adding-an-operator.md"


def text(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text(page), re.MULTILINE | re.DOTALL)


def check_prompts(source, name, names):
    examples = doctest.DocTestParser().get_doctest(source, names, name, name, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(examples)
    assert attempted
    assert not failed


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language) and page != GUIDE]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pages_with("pycon")
def test_prompts_give_what_they_show(page):
    public = {name: getattr(pointbox, name) for name in pointbox.__all__}
    check_prompts("\n".join(blocks(page, "pycon")), page.name, public)


@pages_with("python")
def test_examples_run(page):
    if page.stem in ("jax", "tensorflow"):
        require(page.stem)
    exec("\n".join(blocks(page, "python")), {})


def test_readme_example_gives_what_its_comments_say():
    names = {}
    exec(blocks(ROOT / "README.md", "python")[0], names)
    assert len(np.unique(names["picks"])) == 4096
    assert names["iou"].shape == (3, 3)
    assert names["keep"].tolist() == [1, 2]
    assert names["pooled"].shape == (2, 512, 4)
    assert names["empty"].tolist() == [False, False]


def test_the_guide_makes_a_working_operator(tmp_path, monkeypatch):
    (tmp_path / "counting").mkdir()
    for block in blocks(GUIDE, "python"):
        (tmp_path / "counting" / Path(block.splitlines()[0]).name).write_text(block)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(operator, "OPERATORS", {})
    count_near = importlib.import_module("counting.spec").count_near
    with pointbox.backend("portable"):
        check_prompts(count_near.__doc__, GUIDE.name, {"count_near": count_near})


def test_api_page_matches_the_docstrings():
    page = runpy.run_path(str(ROOT / "docs/generate.py"))["api_page"]()
    assert text(ROOT / "docs/reference/api.md") == page, "Run `make docs`."


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", text(page)):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken


def anchors(page):
    headings = re.findall(r"^#+ (.*)", text(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_readme_lists_every_page():
    readme = text(ROOT / "README.md")
    assert [
        page.name for page in PAGES[1:] if f"]({page.relative_to(ROOT).as_posix()}) |" not in readme
    ] == []
