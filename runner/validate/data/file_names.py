"""Finds the file of data that a label belongs to, by name or by order."""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from runner.errors import UsageError

FILE_NAME = re.compile(r"\.[A-Za-z]{3,4}$")
_DIGITS = re.compile(r"[0-9]+")
T = TypeVar("T")


class FileNames:
    """The data's files, as the labels in `source` may name them: with any folders, extension and case."""

    def __init__(self, source: Path, files: Sequence[Path]) -> None:
        self.source, self.files = source, files
        self._keys = {stem_key(file.stem) for file in files}

    def count_named(self, names: Iterable[str]) -> int:
        return len(self._keys.intersection(key for name in names for key in possible_keys(name)))

    def are_all_named(self, names: Iterable[str]) -> bool:
        return bool(self._keys) and self.count_named(names) == len(self._keys)

    def entries(self, pairs: Iterable[tuple[str, T]]) -> list[T]:
        """Each file's entry: the one whose path ends most like the file's."""
        if not self.files:
            raise UsageError(
                f"{self.source} gives labels by file name, but the data is not a file for each sample. "
                "List class numbers in order, alone or in a column headed 'label'."
            )
        listed = list(pairs)
        by_key, by_folder_and_key = defaultdict(list), defaultdict(list)
        for index, (name, _) in enumerate(listed):
            for key in possible_keys(name):
                by_key[key].append(index)
                by_folder_and_key[*path_parts(name)[-2:-1], key].append(index)
        chosen = []
        folders_shared: dict[int, int] = {}
        for file in self.files:
            # Each of a thousand class folders may hold a 1.png, so the file's own folder is tried first.
            key = stem_key(file.stem)
            candidates = by_folder_and_key[*path_parts(str(file))[-2:-1], key] or by_key[key]
            ranks = {index: likeness(file, listed[index][0]) for index in candidates}
            if not ranks:
                example = f" Its names are like {listed[-1][0][:80]!r}." if listed else ""
                raise UsageError(f"{self.source} has no label for {file.name}.{example}")
            top = max(ranks.values())
            best, *equals = (index for index, rank in ranks.items() if rank == top)
            name, entry = listed[best]
            if any(not isinstance(entry, int) or listed[index][1] != entry for index in equals):
                raise UsageError(f"{self.source} has different labels for {file.name}.")
            # The label of cat/1.png must not stand in for that of dog/1.png.
            if folders_shared.setdefault(best, top[0]) != top[0]:
                raise UsageError(f"{self.source} has a label for {name}, but none for another folder's {file.name}.")
            chosen.append(entry)
        return chosen


def check_order_is_plain(source: Path, files: Sequence[Path]) -> None:
    """Scripts sort 10.png before 2.png, and file managers after it, so a bare list could follow either."""
    for first, second in itertools.pairwise(files):
        one, other = next(pair for pair in zip(first.parts, second.parts, strict=False) if pair[0] != pair[1])
        if _DIGITS.split(one) == _DIGITS.split(other) and numbers_in(one) > numbers_in(other):
            raise UsageError(
                f"{source} lists labels without file names, and it is not clear whether {first} comes before or after "
                f"{second}. Put the file's name beside each label, or pad the numbers in the names with zeros."
            )


def numbers_in(name: str) -> list[int]:
    return [int(digits) for digits in _DIGITS.findall(name)]


def path_parts(name: str) -> list[str]:
    # macOS stores accents decomposed, and Windows writes backslashes.
    parts = unicodedata.normalize("NFC", name.strip()).replace("\\", "/").split("/")
    return [part for part in parts if part not in ("", ".")] or [""]


def stem_key(stem: str) -> str:
    key = path_parts(stem)[-1].casefold()
    # Spreadsheets drop the zeros that pad a number.
    return key.lstrip("0") or "0" if key.isdecimal() else key


def possible_keys(name: str) -> set[str]:
    """`a.left` may be a whole name, or one without its extension."""
    return {stem_key(name), stem_key(FILE_NAME.sub("", name.strip()))}


def likeness(file: Path, name: str) -> tuple[int, bool, bool]:
    """How many of the last folders are shared, and whether the stem and the whole name are spelled the same."""
    (*own_folders, own), (*folders, other) = path_parts(str(file)), path_parts(name)
    pairs = zip(reversed(own_folders), reversed(folders), strict=False)
    shared = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
    return shared, FILE_NAME.sub("", own) in (other, FILE_NAME.sub("", other)), own == other
