"""How a batch or a merge ends: the table, the changes, and the exit status."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import click

from runner.cli._output import warn
from runner.results.records import Results
from runner.results.regressions import DEFAULT_FAIL_ON, Change, compare, reasons_to_fail
from runner.text import one_line


@dataclass(frozen=True)
class Verdict:
    results: Results
    baseline: Results | None
    fail_on: Sequence[str]

    @cached_property
    def changes(self) -> list[Change]:
        return compare(self.baseline, self.results) if self.baseline else []

    @cached_property
    def reasons(self) -> list[str]:
        return reasons_to_fail(self.results.models, self.changes, self.fail_on)

    def show(self, out: Path, as_json: bool = False) -> None:
        from runner.cli._table import print_results
        from runner.results.storage import RESULTS_FILE

        if as_json:
            click.echo((out / RESULTS_FILE).read_bytes(), nl=False)
            return
        print_results(self.results.models)
        if self.baseline:
            click.echo()
            self.show_changes()
        click.echo(f"The artifacts, results.json and summary.md are in {out}")

    def show_changes(self) -> None:
        click.echo("Since the baseline:" if self.changes else "Nothing changed since the baseline.")
        for change in self.changes:
            subject = " ".join(filter(None, (change.model, change.artifact)))
            click.echo(f"  {change.kind:<14}{one_line(subject)}: {one_line(change.detail)}")

    def exit(self) -> None:
        comparisons = [kind for kind in self.fail_on if kind not in ("failure", "never")]
        if comparisons and not self.baseline and set(self.fail_on) != set(DEFAULT_FAIL_ON):
            warn(f"Without --baseline, --fail-on {','.join(comparisons)} has nothing to compare with.")
        if self.reasons:
            click.echo(f"Failed: {', '.join(self.reasons)}.", err=True)
            raise SystemExit(1)
