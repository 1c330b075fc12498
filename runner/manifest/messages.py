"""Puts the schema's refusals into words, each at the line of its key."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from runner.manifest.document import ManifestError, PlacedDict, Problem
from runner.manifest.model import Model
from runner.text import closest

_EXPECTED = {
    "string_type": "expected text",
    "string_too_short": "must not be empty",
    "int_type": "expected a whole number",
    "int_parsing": "expected a whole number",
    "float_type": "expected a number",
    "float_parsing": "expected a number",
    "bool_type": "expected true or false",
    "bool_parsing": "expected true or false",
    "tuple_type": "expected a list",
    "dict_type": "expected keys and values",
    "model_type": "expected keys and values",
}


def problems_of(error: ValidationError, entry: PlacedDict) -> list[Problem]:
    details = error.errors(include_url=False)[: 2 * ManifestError.SHOWN]
    # A misspelt key is also a missing one, and a wrong item also makes its list too short.
    causes = {detail["loc"][:-1] for detail in details if detail["type"] not in ("missing", "too_short")}
    return [
        Problem(entry.place_of(detail["loc"]), message_of(detail))
        for detail in details
        if not (detail["type"] == "missing" and _is_misspelt(detail, details))
        and not (detail["type"] == "too_short" and detail["loc"] in causes)
    ]


def unknown_key(key: str, known: Iterable[str]) -> str:
    known = list(known)
    return f"unknown key {_quoted(key)}; " + (suggestion(key, known) or f"the keys here are {', '.join(known)}")


def suggestion(word: str, known: Sequence[str]) -> str | None:
    close = closest(word.lower(), known)
    return f"did you mean {close[0]!r}?" if close else None


def _is_misspelt(missing: ErrorDetails, details: list[ErrorDetails]) -> bool:
    *parent, key = missing["loc"]
    strays = [d["loc"][-1] for d in details if d["type"] == "extra_forbidden" and list(d["loc"][:-1]) == parent]
    return any(suggestion(str(stray), [str(key)]) for stray in strays)


def _quoted(text: str) -> str:
    return repr(text if len(text) <= 80 else text[:77] + "...")


def message_of(detail: ErrorDetails) -> str:
    kind, value = detail["type"], detail["input"]
    path = [key for key in detail["loc"] if key != "[key]"]
    if kind == "extra_forbidden":
        key = str(path.pop())
        text = _misplaced(key, path) or unknown_key(key, _section_at(path).model_fields)
    elif kind == "missing":
        key = str(path.pop())
        text = "the list is too short" if key.isdigit() else f"the key {key!r} is missing"
    elif kind == "value_error":
        text = str(detail["ctx"]["error"])
    else:
        text = _EXPECTED.get(kind) or detail["msg"].replace("Input should be", "expected").replace("Tuple", "the list")
        text = text.replace(" after validation", "")
        if isinstance(value, str) and value:
            text += f", not {_quoted(value)}"
            if kind == "literal_error" and (hint := suggestion(value, detail["ctx"]["expected"].split("'")[1::2])):
                text = f"{_quoted(value)} is not known; {hint}"
    where = ".".join(key if key.isprintable() else repr(key) for key in path if isinstance(key, str))
    return f"{where}: {text}" if where else text


def _misplaced(key: str, path: list[Any]) -> str | None:
    """Wrong indentation puts a right key one level off."""
    if path and key in Model.model_fields:
        return f"unknown key {key!r} here; it belongs at the model's top level"
    for name, field in _section_at(path).model_fields.items():
        if any(key in section.model_fields for section, _ in _sections_in(field.annotation)):
            return f"unknown key {key!r} here; it belongs under {name!r}"
    return None


def _sections_in(annotation: Any, named: bool = False) -> Iterator[tuple[type[BaseModel], bool]]:
    """The sections that a field holds, and whether a name of the user's stands before them."""
    if get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation, named
    for argument in get_args(annotation):
        yield from _sections_in(argument, named or get_origin(annotation) in (dict, tuple))


def _section_at(path: Sequence[Any]) -> type[BaseModel]:
    section: type[BaseModel] = Model
    keys = iter(path)
    for key in keys:
        section, named = next(_sections_in(section.model_fields[key].annotation))
        if named:
            next(keys)
    return section
