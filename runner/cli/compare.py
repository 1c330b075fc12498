"""`runner compare`."""

import json
from dataclasses import asdict
from pathlib import Path

import click

from runner.cli import _batch_options as shared
from runner.cli._options import json_flag
from runner.cli._verdict import Verdict


@click.command()
@click.argument("baseline", type=shared.PATH)
@click.argument("current", type=shared.PATH)
@shared.fail_on_option(default=["regression"])
@json_flag
def command(baseline: Path, current: Path, fail_on: list[str], as_json: bool) -> None:
    """Show what changed between two runs. Each is a results.json, or the folder that holds it."""
    from runner.results.storage import read_results

    verdict = Verdict(read_results(current), read_results(baseline), fail_on)
    if as_json:
        click.echo(json.dumps([asdict(change) | {"is_regression": change.is_regression} for change in verdict.changes]))
    else:
        verdict.show_changes()
    verdict.exit()
