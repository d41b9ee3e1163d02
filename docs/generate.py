"""Writes api.md from the docstrings, and demo.png from the demo. Run it with `make docs`."""

import inspect
import re
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pointbox
from pointbox.cli import main

DOCS = Path(__file__).parent
INTRODUCTION = """\
<!-- Written by `make docs`. Edit the docstrings, not this page. -->

# API

Every name is imported from `pointbox`. The batch axis `B` is optional wherever it is shown.
[Conventions](conventions.md) has the rules that all operators share.
"""


def api_page() -> str:
    """The public functions, grouped by the module that defines them."""
    functions = [getattr(pointbox, name) for name in pointbox.__all__]
    functions = sorted(filter(inspect.isfunction, functions), key=_place)
    rows = [f"| [`{f.__name__}`](#{f.__name__}) | {_summary(f)} |" for f in functions]
    table = "\n".join(["| Function | Purpose |", "| --- | --- |", *rows])
    return "\n".join([INTRODUCTION, table + "\n", *map(_entry, functions)])


def _place(function: Callable[..., Any]) -> tuple[bool, str, int]:
    """Operators come before controls, and a module's functions keep their order."""
    module = function.__module__
    return "._ops." not in module, module, inspect.unwrap(function).__code__.co_firstlineno


def _summary(function: Callable[..., Any]) -> str:
    return inspect.getdoc(function).splitlines()[0].replace("``", "`")


def _entry(function: Callable[..., Any]) -> str:
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    parts = [f"## {function.__name__}", f"`{function.__name__}{inspect.Signature(bare)}`"]
    prose, *sections = re.split(r"^(\w+):\n", inspect.getdoc(function), flags=re.MULTILINE)
    parts.append(prose.strip())
    for heading, body in zip(sections[::2], sections[1::2], strict=True):
        body = textwrap.dedent(body).strip()
        if heading == "Example":
            parts.append(f"```pycon\n{body}\n```")
        elif heading in ("Args", "Raises"):
            items = re.sub(r"^(\w+):", r"- `\1`:", body, flags=re.MULTILINE)
            parts += [f"**{heading}**", items.replace("\n    ", "\n  ")]
        else:
            parts += [f"**{heading}**", body]
    return re.sub(r"(?<!`)``(?!`)", "`", "\n\n".join(parts)) + "\n"


def draw_demo(path: Path) -> None:
    """The demo's picture, with a palette to keep it small."""
    from PIL import Image

    if main(["demo", "--device", "cpu", "--picture", str(path)]):
        raise SystemExit(1)
    picture = Image.open(path).convert("RGB")
    picture.quantize(128, Image.Quantize.FASTOCTREE).save(path, optimize=True)


if __name__ == "__main__":
    (DOCS / "reference/api.md").write_text(api_page(), encoding="utf-8")
    draw_demo(DOCS / "demo.png")
