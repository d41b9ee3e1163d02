"""The docs' examples run, their links lead somewhere, and the API page has every name."""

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
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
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
    check_prompts("\n".join(blocks(page, "pycon")), page.name, {})


@pages_with("python")
def test_examples_run(page):
    if page.stem in ("jax", "tensorflow"):
        require(page.stem)
    exec("\n".join(blocks(page, "python")), {})


def test_readme_example_gives_what_its_comments_say():
    names = {}
    exec(blocks(ROOT / "README.md", "python")[0], names)
    assert len(names["cells"]) == 1000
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


def test_api_page_has_every_public_name():
    pages = text(ROOT / "docs/reference/api.md") + text(ROOT / "docs/reference/nn.md")
    listed = re.findall(r"^(?:::: |`)(pointbox[\w.]+)", pages, re.MULTILINE)
    parts = ("", ".io", ".metrics", ".nn", ".nn.functional", ".plot", ".simulation")
    modules = [importlib.import_module(f"pointbox{part}") for part in parts]
    public = {f"{module.__name__}.{name}" for module in modules for name in module.__all__}
    assert public - set(listed) == {"pointbox.nn.functional"}


def test_readme_links_lead_somewhere_and_to_every_page():
    """`make docs` checks the manual's own links."""
    links = re.findall(r"\]\((?!https?:)([^)\s#]+)#?([^)]*)\)", text(ROOT / "README.md"))
    for name, anchor in links:
        assert (ROOT / name).exists()
        assert not anchor or anchor in anchors(ROOT / name)
    assert set(PAGES[1:]) - {ROOT / name for name, _ in links} == set()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", text(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_table_of_drop_ins_follows_their_declarations():
    generator = runpy.run_path(ROOT / "docs/drop_ins.py")
    assert generator["page"]() == text(generator["PAGE"]), "run `python docs/drop_ins.py`"
