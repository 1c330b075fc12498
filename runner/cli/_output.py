"""Plain output: text that is safe for a terminal, and JSON."""

from collections.abc import Iterable, Mapping

import click

from runner.text import printable

TITLE_WIDTH = 15


def echo_json(record: object) -> None:
    import pydantic_core

    click.echo(pydantic_core.to_json(record, indent=1, inf_nan_mode="strings"))


def warn(message: str) -> None:
    click.echo(f"Warning: {message}", err=True)


def show_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({count})" if count > 1 else name for name, count in counts.items())


def echo_fields(fields: Iterable[tuple[str, str]]) -> None:
    """Titles down the left, each beside its text."""
    for title, text in fields:
        click.echo(title.ljust(TITLE_WIDTH) + printable(text).replace("\n", "\n" + " " * TITLE_WIDTH))
