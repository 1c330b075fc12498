"""`summary.md`: the accuracy table, under what changed since the baseline."""

from collections.abc import Sequence

from runner.results.markdown import markdown_table, markdown_text, summary_markdown
from runner.results.records import Results
from runner.results.regressions import Change
from runner.results.tables import MISSING

SUMMARY_FILE = "summary.md"


def summarize(results: Results, changes: Sequence[Change] | None) -> str:
    """`changes` is None when there is no baseline."""
    summary = summary_markdown(results)
    if changes is None:
        return summary
    # Changes go first: they are what a reviewer looks for, and a long summary is cut at its end.
    title, _, table = summary.partition("\n\n")
    return f"{title}\n\n{changes_markdown(changes)}\n{table}"


def summarize_stop(error: str) -> str:
    """In place of the table, for a run that ended without results."""
    lines = "".join(f"- {markdown_text(line)}\n" for line in error.splitlines() if line.strip())
    return f"## The run stopped without results\n\n{lines}"


def changes_markdown(changes: Sequence[Change]) -> str:
    if not changes:
        return "Nothing changed since the baseline.\n"
    cells = (
        [
            markdown_text(change.model),
            markdown_text(change.artifact) if change.artifact else MISSING,
            f"**{change.kind}**" if change.is_regression else change.kind,
            markdown_text(change.detail),
        ]
        for change in changes
    )
    return markdown_table(["Model", "Artifact", "Since the baseline", "Detail"], cells)
