"""Rewrites the table in drop-ins/index.md from the libraries' declarations."""

import re
from importlib import import_module
from pathlib import Path

from pointbox.compat._activation import switch

PAGE = Path(__file__).with_name("drop-ins") / "index.md"
GENERATED = r"(?s)(?<=<!-- generated from the declarations -->\n).*(?=<!-- end of generated)"


def link(name):
    """A library has a section under its name, or else a page of its own."""
    for path in PAGE.parent.glob("*.md"):
        if f"\n## {name}\n" in path.read_text("utf-8"):
            return f"{path.name}#{name}"
    return f"{name}.md"


def row(name, source):
    hooks = import_module(source, switch.__package__).HOOKS
    whole = [package.name for package in hooks.packages]
    parts = [module for module in hooks.extensions if module.partition(".")[0] not in whole]
    replaced = {module.partition(".")[0] for module in [*hooks.stand_ins, *hooks.patches]}
    cells = (
        ", ".join(f"`{each}`" for each in names) for names in (whole + parts, sorted(replaced))
    )
    return f"| [`{name}`]({link(name)}) | {' | '.join(cells)} |"


def page():
    head = [
        "| Name for `--compat` | Supplies | Patches |",
        "| --- | --- | --- |",
    ]
    rows = [row(name, source) for name, source in sorted(switch.CLIENTS.items())]
    return re.sub(GENERATED, "\n".join(["", *head, *rows, "", ""]), PAGE.read_text("utf-8"))


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
