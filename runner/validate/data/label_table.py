"""Class numbers in lines of text: which mark parts the columns, which column is the label and which the file."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from runner.errors import UsageError
from runner.validate.data.file_names import FILE_NAME, FileNames

LABEL_TITLE = re.compile(r"(label|class|target|category)([ _]?(id|index|number))?$", re.IGNORECASE)
_DELIMITERS = "\t;, "
_LINES_TO_TRY = 200


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def __str__(self) -> str:
        return repr(", ".join(self.cells)[:80])

    def classes(self) -> dict[int, int]:
        return {column: found for column, cell in enumerate(self.cells) if (found := class_number(cell)) is not None}

    def is_heading(self) -> bool:
        return not self.classes() and not any(map(FILE_NAME.search, self.cells))


class LabelTable:
    """`classes` has a number for each row, and `names` each row's file, unless the rows go by order."""

    def __init__(self, text: str, files: FileNames) -> None:
        self._files = files
        rows = self._read_rows(text.split("\n"))
        self.headings = list(itertools.takewhile(Row.is_heading, rows))
        self._rows = rows[len(self.headings) :]
        if not self._rows:
            found = f"only text such as {rows[0]}" if rows else "it is empty"
            raise UsageError(f"{files.source} holds no class numbers: {found}. Expected one for each sample.")
        headers = (row for row in reversed(self.headings) if len(row.cells) > 1)
        self._header = next((row for row in headers if any(map(LABEL_TITLE.match, row.cells))), None)
        self._label_columns = self._find_label_columns()
        self._name_column = column = self._find_name_column()
        self.classes = [self._class_of(row) for row in self._rows]
        self.names = None if column is None else [row[column] for row in self._rows]

    def _read_rows(self, lines: list[str]) -> list[Row]:
        def rows_with_a_class(delimiter: str) -> int:
            return sum(any(row.classes() for row in split_rows([line], delimiter)) for line in lines[:_LINES_TO_TRY])

        try:
            rows = list(split_rows(lines, max(_DELIMITERS, key=rows_with_a_class)))
        except csv.Error as error:
            raise UsageError(f"{self._files.source} is not a table: {error}. Is a quote left open?") from None
        return [row for row in rows if any(row.cells) and not self._is_comment(row)]

    def _is_comment(self, row: Row) -> bool:
        return row[0].startswith("#") and not (row.classes() and self._files.count_named([row[0]]))

    def _find_label_columns(self) -> list[int]:
        """Empty if there is no header to go by; several if it does not decide."""
        titles = dict(enumerate(self._header.cells if self._header else []))
        titled = [column for column, title in titles.items() if LABEL_TITLE.match(title)]
        numeric = [column for column in titled if column in self._rows[0].classes()]
        return [column for column in numeric if titles[column].lower().startswith("label")] or numeric or titled

    def _find_name_column(self) -> int | None:
        width = max(len(row.cells) for row in self._rows)
        columns = {at: [row[at] for row in self._rows] for at in range(width) if at not in self._label_columns}
        texts = [at for at, cells in columns.items() if any(cell and class_number(cell) is None for cell in cells)]
        counts = {at: self._files.count_named(columns[at]) for at in texts}
        if width > 1 and any(counts.values()):
            return max(counts, key=counts.__getitem__)
        # A column of class numbers with a bad cell in it is not one of names.
        texts = [at for at in texts if all(class_number(cell) is None for cell in columns[at])]
        with_extensions = [at for at in texts if all(map(FILE_NAME.search, columns[at]))]
        if self._header and not with_extensions:
            # Files may be called by numbers. A column without a title is only the count of rows that pandas writes.
            for at, cells in columns.items():
                if self._header[at] and self._files.are_all_named(cells):
                    return at
            if not self._files.files:
                return None
        return next(iter(with_extensions or texts), None)

    def _class_of(self, row: Row) -> int:
        classes = row.classes()
        found = [classes[at] for at in self._label_columns or classes if at in classes and at != self._name_column]
        if len(found) != 1:
            advice = " If there are several columns of numbers, head the right one 'label'." if found else ""
            raise UsageError(
                f"{self._files.source}, line {row.line}: expected a class number, alone or beside a file name, "
                f"but found {row}.{advice}"
            )
        return found[0]


def split_rows(lines: Sequence[str], delimiter: str) -> Iterator[Row]:
    if delimiter == " ":
        yield from (Row(number, split_at_space(line)) for number, line in enumerate(lines, 1))
        return
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    yield from (Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader)


def split_at_space(line: str) -> list[str]:
    """A name may hold spaces, so only the number at one end is cut off."""
    cells = line.strip().rsplit(maxsplit=1)
    if cells and FILE_NAME.search(cells[-1].strip('"')):
        cells = line.strip().split(maxsplit=1)
    return [cell.strip('":') for cell in cells]


def class_number(cell: str) -> int | None:
    """Reads `3`, and the `3.0` and `3.000e+00` that spreadsheets and NumPy write."""
    with contextlib.suppress(ValueError):
        if (number := float(cell)).is_integer() and 0 <= number < 2**31 and "_" not in cell:
            return int(number)
    return None
