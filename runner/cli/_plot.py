"""A text plot of the error along a graph."""

from runner.results.records import Diagnosis
from runner.text import printable

WIDTH = 64
DECADES = range(0, -8, -1)


def plot_errors(diagnosis: Diagnosis) -> str:
    """Each column is the largest error that was measured among its nodes; a blank one has no measurement."""
    width = min(WIDTH, diagnosis.nodes)
    columns: dict[int, float] = {}
    for position, error in diagnosis.errors:
        column = position * width // diagnosis.nodes
        columns[column] = max(columns.get(column, 0.0), 1.0 if error is None else error)
    lines = [f"Relative error along the {diagnosis.nodes} nodes of the graph:"]
    for decade in DECADES:
        bars = "".join("#" if columns.get(column, 0) >= 10.0**decade else " " for column in range(width))
        lines.append(f"{10.0**decade:>6.0e} |{bars}".rstrip())
    lines.append(f"{0:>6} |" + "".join("." if column in columns else " " for column in range(width)).rstrip())
    if diagnosis.is_at_fault:
        lines.append(
            " " * (8 + diagnosis.position * width // diagnosis.nodes) + f"^ {diagnosis.operator} '{diagnosis.node}'"
        )
    return printable("\n".join(lines))
