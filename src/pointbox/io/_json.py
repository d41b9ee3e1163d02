"""Reads a large JSON file a value at a time. nuScenes' have over a gigabyte each."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from ._files import FormatError, size_of

_BLOCK = 2**22  # characters
_NOT_SPACE = re.compile(r"\S")
_decode = json.JSONDecoder().raw_decode  # unlike the streaming libraries, it takes NaN


class JsonStream:
    """A position in a JSON text. Each of `keys` and `elements` stops before a value to be read."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._text, self._at = file, "", 0

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if not self._read_more():
                    raise FormatError(f"it is cut off or not JSON ({error.msg}).") from None
            else:  # near the end, a number may go on in the next block
                if end + 2 < len(self._text) or not self._read_more():
                    self._at = end
                    return value

    def keys(self) -> Iterator[str]:
        for _ in self._members("{", "}"):
            key = self.value()
            self._take(":")
            yield key

    def elements(self) -> Iterator[None]:
        return self._members("[", "]")

    def peek(self) -> str:
        """The next character that is no space, or nothing at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        more = self.peek() != closing
        while more:
            yield
            if more := self.peek() == ",":
                self._take(",")
        self._take(closing)

    def _take(self, mark: str) -> None:
        if (found := self.peek()) != mark:
            got = f"has {found!r} where" if found else "is cut off where"
            raise FormatError(f"it {got} {mark!r} should be.")
        self._at += 1

    def _read_more(self) -> bool:
        """At least double what is left, so that a long value is decoded only a few times."""
        more = self._file.read(max(_BLOCK, len(self._text) - self._at))
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)


@contextmanager
def open_json(path: Path) -> Iterator[JsonStream]:
    if not size_of(path):
        raise FormatError("it is empty.")
    with path.open("rb") as head:
        encoding = json.detect_encoding(head.read(4))
    with path.open(encoding=encoding) as file:
        try:
            yield (stream := JsonStream(file))
            if stream.peek():
                raise FormatError("it goes on after the end of its JSON.")
        except UnicodeError:
            raise FormatError("it is not JSON in UTF-8.") from None
