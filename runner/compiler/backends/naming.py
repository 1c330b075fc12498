"""Names that are each given out once."""

from collections import Counter
from collections.abc import Iterable


class UniqueNames:
    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken, self._repeats = set(reserved), Counter[str]()

    def like(self, stem: str) -> str:
        """The stem itself, or else the stem with a number."""
        name = stem
        while name in self._taken:
            self._repeats[stem] += 1
            name = f"{stem}_{self._repeats[stem]}"
        self._taken.add(name)
        return name
