"""Reads YAML into plain data that remembers where each key stood.

Scalars stay text, and the schema gives them their types. So `no` is a name, `1e-3` is a number and `1.10` is a
version, whatever YAML 1.1 would make of them.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from runner.errors import UsageError

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 32
MAX_VALUES = 500_000
"""Counted with aliases expanded."""

HARD_SPACE_ADVICE = "this line has a no-break space, as text copied from a web page may; use a plain space"

_TOO_DEEP = f"nests deeper than the limit of {MAX_DEPTH} levels"
_HARD_SPACE = re.compile(rb"(^ *-?|:)\xc2\xa0")
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_STANDARD_TAGS = frozenset(f"tag:yaml.org,2002:{tag}" for tag in ("str", "int", "float", "bool", "map", "seq"))


@dataclass(frozen=True, order=True)
class Place:
    file: Path
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True, order=True)
class Problem:
    place: Place
    message: str

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


class ManifestError(UsageError):
    """All that is wrong with some manifests, each problem with its file and line."""

    SHOWN = 50

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = sorted(set(problems))

    def __str__(self) -> str:
        lines = [str(problem) for problem in self.problems[: self.SHOWN]]
        if len(self.problems) > self.SHOWN:
            lines.append("... and more")
        return "\n".join(lines)


class PlacedDict(dict[str, Any]):
    def __init__(self, place: Place) -> None:
        self.place = place
        self.places: dict[str, Place] = {}

    def put(self, key: str, value: object, place: Place) -> None:
        self[key] = value
        self.places[key] = place

    def place_of(self, path: Sequence[int | str]) -> Place:
        place = self.place
        value: Any = self
        for key in path:
            # Short forms and missing keys give a path that is longer than what was written.
            with suppress(AttributeError, LookupError, TypeError):
                place, value = value.places[key], value[key]
        return place


class PlacedList(list[Any]):
    def __init__(self, place: Place) -> None:
        self.place = place
        self.places: list[Place] = []


def read_documents(file: Path) -> list[Any]:
    """The YAML documents in `file`, without the empty ones."""
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ManifestError(Problem(Place(file, 1), f"cannot be read: {error.strerror}")) from None
    if len(content) > MAX_BYTES:
        message = f"is larger than the limit of {MAX_BYTES >> 20} MiB for a manifest; split it into several files"
        raise ManifestError(Problem(Place(file, 1), message))
    try:
        return _Builder(file, yaml.parse(content, Loader=yaml.CSafeLoader)).documents()
    except yaml.reader.ReaderError as error:
        place = Place(file, content.count(b"\n", 0, error.position) + 1)
        raise ManifestError(Problem(place, f"is not UTF-8 text ({error.reason}); save it as UTF-8")) from None
    except yaml.MarkedYAMLError as error:
        raise ManifestError(_syntax_problem(file, content, error)) from None


def _syntax_problem(file: Path, content: bytes, error: yaml.MarkedYAMLError) -> Problem:
    index = error.problem_mark.line if error.problem_mark else 0
    lines = content.splitlines()
    line = b"".join(lines[index : index + 1])
    # The parser notices a missing space only on the next line.
    hard_spaces = [n for n in (index - 1, index) if _HARD_SPACE.search(b"".join(lines[n : n + 1]))]
    message = f"invalid YAML: {error.problem}"
    if b"\t" in line[: len(line) - len(line.lstrip(b" -\t"))]:
        message = "invalid YAML: this line is indented with a tab; use spaces"
    elif hard_spaces:
        index, message = hard_spaces[0], f"invalid YAML: {HARD_SPACE_ADVICE}"
    elif line.startswith(b"```"):
        message = "invalid YAML: this line is a Markdown fence; remove it"
    elif "nesting depth" in message:
        message = _TOO_DEEP
    elif "mapping values" in message:
        message += "; check the indentation, and put quotes around text that holds ': '"
    elif "escape" in message or "hexdecimal" in message:
        message += "; inside double quotes a backslash starts an escape, so use single quotes"
    elif error.context and error.context_mark:
        message += f", {error.context} that starts on line {error.context_mark.line + 1}"
    return Problem(Place(file, index + 1), message)


class _Builder:
    """Builds from the parser's events, so that each limit holds before anything is expanded."""

    def __init__(self, file: Path, events: Iterator[Any]) -> None:
        self.file, self.events = file, events
        self.anchors: dict[str, tuple[Any, int, int]] = {}
        self.values = 0
        self.deepest = 0

    def documents(self) -> list[Any]:
        found = (self.value(next(self.events), 0) for e in self.events if isinstance(e, yaml.DocumentStartEvent))
        return [document for document in found if document is not None]

    def place(self, event: Any) -> Place:
        return Place(self.file, event.start_mark.line + 1)

    def error(self, event: Any, message: str) -> ManifestError:
        return ManifestError(Problem(self.place(event), message))

    def count(self, event: Any, values: int, depth: int) -> None:
        self.values += values
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise self.error(event, _TOO_DEEP)
        if self.values > MAX_VALUES:
            raise self.error(event, f"holds more than the limit of {MAX_VALUES:,} values, with aliases expanded")

    def value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.error(event, f"the alias *{event.anchor} names no anchor that ends before it")
            value, values, height = self.anchors[event.anchor]
            self.count(event, values, depth + height)
            return value
        if event.tag is not None and event.tag not in _STANDARD_TAGS:
            raise self.error(event, f"the YAML tag {event.tag!r} is not allowed; put quotes around text with a '!'")
        values_before, deepest_before = self.values, self.deepest
        self.deepest = 0
        if isinstance(event, yaml.ScalarEvent):
            # Long text weighs more, or aliases of it would expand without limit.
            self.count(event, 1 + len(event.value) // 64, depth)
            value = None if event.implicit[0] and event.value in _NULLS else event.value
        else:
            self.count(event, 1, depth)
            build = self.sequence if isinstance(event, yaml.SequenceStartEvent) else self.mapping
            value = build(self.place(event), depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = value, self.values - values_before, self.deepest - depth
        self.deepest = max(self.deepest, deepest_before)
        return value

    def sequence(self, place: Place, depth: int) -> PlacedList:
        items = PlacedList(place)
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            items.append(self.value(event, depth))
            items.places.append(self.place(event))
        return items

    def mapping(self, place: Place, depth: int) -> PlacedDict:
        entries = PlacedDict(place)
        merged: list[PlacedDict] = []
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self.error(event, "a key must be plain text")
            self.count(event, len(event.value) // 64, depth)
            key, value = event.value, self.value(next(self.events), depth)
            if key.startswith(("\xa0", "-\xa0")):
                raise self.error(event, HARD_SPACE_ADVICE)
            if key == "<<":
                others = value if isinstance(value, list) else [value]
                if not all(isinstance(other, PlacedDict) for other in others):
                    raise self.error(event, "'<<' takes a mapping or a list of mappings")
                merged += others
            elif key in entries:
                raise self.error(event, f"duplicate key {key!r}, first given on line {entries.places[key].line}")
            else:
                entries.put(key, value, self.place(event))
        for other in merged:
            for key, value in other.items():
                if key not in entries:
                    entries.put(key, value, other.places[key])
        return entries
