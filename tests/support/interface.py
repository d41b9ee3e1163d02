"""Describes the public interface, and finds what would break a program written against another.

At a release, record it: python tests/support/interface.py > tests/data/interface.json
"""

import argparse
import inspect
import json
from importlib import import_module
from unittest import mock

MODULES = [
    "pointbox",
    "pointbox.cli",
    "pointbox.compat",
    "pointbox.compat.mmcv",
    "pointbox.compat.open3d",
    "pointbox.compat.open3d.tf",
    "pointbox.io",
]
REQUIRED = "required"


def parameters(function):
    """Each as "name KIND default"."""
    return [
        f"{p.name} {p.kind.name} {REQUIRED if p.default is p.empty else repr(p.default)}"
        for p in inspect.signature(function).parameters.values()
    ]


def signatures(module):
    """Those of a module's functions and classes, and of the methods that pointbox gives them."""
    found, module = {}, import_module(module)
    for name in module.__all__:
        value = getattr(module, name)
        if callable(value):
            found[name] = parameters(value)
        for kind in getattr(value, "__mro__", ())[::-1]:
            for member, method in vars(kind).items():
                if kind.__module__.startswith("pointbox") and not member.startswith("_"):
                    found[f"{name}.{member}"] = parameters(method) if callable(method) else []
    return found


def flags():
    """Each command's flags by name, and its positional arguments by number."""
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse:
        parse.side_effect = SystemExit
        try:
            import_module("pointbox.cli").main([])
        except SystemExit:
            (commands,) = parse.call_args.args[0]._subparsers._group_actions
    found = {}
    for command, parser in commands.choices.items():
        positional = [action for action in parser._actions if not action.option_strings]
        for action in parser._actions:
            for name in action.option_strings or [positional.index(action)]:
                found[f"{command} {name}"] = {
                    "takes": f"{type(action).__name__} {action.nargs} {action.const}",
                    "default": REQUIRED if action.required else str(action.default),
                    "choices": action.choices and [*action.choices],
                }
    return found


def signature_breaks(old, new):
    """How a call that suited the parameters `old` may fail or change with `new`."""
    old, new = ({p.split()[0]: p.split(" ", 2)[1:] for p in each} for each in (old, new))
    for place, (name, (kind, default)) in enumerate(old.items()):
        if name not in new:
            yield f"`{name}` is gone"
        elif new[name][0] not in (kind, "POSITIONAL_OR_KEYWORD"):
            yield f"`{name}` is passed in another way"
        elif kind.startswith("POSITIONAL") and [*new].index(name) != place:
            yield f"`{name}` has moved"
        elif default not in (REQUIRED, new[name][1]):
            yield f"`{name}` has another default"
    for name, (kind, default) in new.items():
        if name not in old and default == REQUIRED and not kind.startswith("VAR"):
            yield f"`{name}` is new and has no default"


def flag_breaks(old, new):
    """How a command line that suited the flags `old` may fail or change with `new`."""
    for name, flag in old.items():
        if name not in new:
            yield f"{name} is gone"
        elif flag["takes"] != new[name]["takes"]:
            yield f"{name} takes other values"
        elif flag["default"] not in (REQUIRED, new[name]["default"]):
            yield f"{name} has another default"
        elif (now := new[name]["choices"]) and not {*(flag["choices"] or [None])} <= {*now}:
            yield f"{name} has fewer choices"
    commands = {name.split()[0] for name in old}
    for name, flag in new.items():
        if name not in old and name.split()[0] in commands and flag["default"] == REQUIRED:
            yield f"{name} is new and required"


if __name__ == "__main__":
    sections = {**{module: signatures(module) for module in MODULES}, "flags": flags()}
    blocks = [
        f'"{title}": {{\n'
        + ",\n".join(f' "{name}": {json.dumps(value)}' for name, value in section.items())
        for title, section in sections.items()
    ]
    print("{\n" + "\n},\n".join(blocks) + "\n}\n}")
