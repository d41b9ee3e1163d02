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
from pointbox.compat._activation import switch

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
    if page.stem == "frameworks":
        require("jax")
        require("tensorflow")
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


@pytest.mark.parametrize("page", ["README.md", "CONTRIBUTING.md"])
def test_links_lead_somewhere(page):
    """`make docs` checks the manual's own links, and that each page is in its menu."""
    links = re.findall(r"\]\((?!https?:)([^)\s#]+)#?([^)]*)\)", text(ROOT / page))
    for name, anchor in links:
        assert (ROOT / name).exists()
        assert not anchor or anchor in anchors(ROOT / name)


def test_the_readme_leads_to_every_page():
    """Directly, or through the overview of its section."""
    reached = set()
    for page in ("README.md", "docs/drop-ins/index.md", "docs/benchmarks/performance.md"):
        names = re.findall(r"\]\(([^)\s#]+\.md)", text(ROOT / page))
        reached |= {((ROOT / page).parent / name).resolve() for name in names}
    assert {page.resolve() for page in PAGES[1:]} - reached == set()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", text(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("script", ["drop_ins", "operators"])
def test_a_generated_table_follows_the_code(script):
    generator = runpy.run_path(ROOT / f"docs/{script}.py")
    assert generator["page"]() == text(generator["PAGE"]), f"run `python docs/{script}.py`"


def test_each_drop_in_has_the_same_headings():
    expected, libraries = ["Activate", "Covered", "Missing", "Differences", "Tested"], 0
    for page in set(ROOT.glob("docs/drop-ins/*.md")) - {ROOT / "docs/drop-ins/index.md"}:
        sections = re.split(rf"\n## (?:{'|'.join(switch.CLIENTS)})\n", text(page))[1:]
        level = "###" if sections else "##"
        for section in sections or [text(page)]:
            headings = re.findall(rf"^{level} (.*)", section, re.MULTILINE)
            assert headings == expected, page.name
            libraries += 1
    assert libraries == len(switch.CLIENTS)


def test_the_files_that_the_docs_name_exist():
    for page in [ROOT / "CONTRIBUTING.md", *PAGES]:
        names = re.findall(
            r"[` ]((?:tests|tests_clients|examples|benchmarks)/[\w/.]*\w)", text(page)
        )
        assert [name for name in names if not any(ROOT.glob(f"{name}*"))] == [], page.name
