"""The accuracy table as Markdown, in which foreign text stays text."""

import re
from collections.abc import Iterable, Sequence

from runner.results.records import ModelResult, Results
from runner.results.tables import (
    METHOD,
    MISSING,
    Column,
    Row,
    headline,
    remarks,
    table_rows,
    tool_versions,
    used_columns,
)
from runner.text import one_line

_HARMLESS_MARKDOWN = re.compile(r"[A-Za-z0-9]+(?:(?:[ _-]|, |\.(?=\d))[A-Za-z0-9]+)*")


def markdown_text(text: str) -> str:
    """Foreign text for a Markdown line or cell. GitHub finds links and mentions in escaped text, but not in code."""
    text = one_line(text)
    if not text or _HARMLESS_MARKDOWN.fullmatch(text):
        return text
    if not re.search(r"[`|\\]", text):
        return f"`{text}`"
    # Renderers disagree on how these three are escaped in a cell's code span; all agree on entities.
    return "<code>" + re.sub(r"[^A-Za-z0-9 ]", lambda match: f"&#{ord(match[0])};", text) + "</code>"


def markdown_table(titles: Sequence[str], cells: Iterable[Sequence[str]], numeric: Sequence[bool] = ()) -> str:
    """Lay out cells that are already Markdown."""
    rule = ["--:" if is_numeric else ":--" for is_numeric in numeric or [False] * len(titles)]
    return "".join(f"| {' | '.join(line)} |\n" for line in (titles, rule, *cells))


def to_markdown(models: Sequence[ModelResult]) -> str:
    """The table, and under it each model's remarks."""
    rows = table_rows(models)
    if not rows:
        return ""
    columns = used_columns(rows)
    cells = ([_markdown_cell(column, row) for column in columns] for row in rows)
    table = markdown_table([column.title for column in columns], cells, [column.numeric for column in columns])
    lines = "".join(f"- **{markdown_text(m.name)}**: {markdown_text(text)}\n" for m in models for text in remarks(m))
    return f"{table}\n{lines}" if lines else table


def _markdown_cell(column: Column, row: Row) -> str:
    text = column.text(row)
    if column.key == "status" and row.status == "failed":
        return "**failed**"
    return text if column.numeric or text == MISSING else markdown_text(text)


def summary_markdown(results: Results) -> str:
    return f"## {headline(results.models)}\n\n{to_markdown(results.models)}\n{method_markdown(results)}"


def method_markdown(results: Results) -> str:
    return f"{METHOD} Measured on {markdown_text(results.cpu)} with {markdown_text(tool_versions(results))}.\n"


def shorten_markdown(text: str, max_bytes: int) -> str:
    """Cut between lines, since half a line could leave foreign text outside its code span."""
    if len(text.encode()) <= max_bytes:
        return text
    notice = "\n\nThe rest does not fit here; `results.json` has it all.\n"
    return text.encode()[: max(0, max_bytes - len(notice))].rpartition(b"\n")[0].decode() + notice
