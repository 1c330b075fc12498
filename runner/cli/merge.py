"""`runner merge`."""

from pathlib import Path
from typing import Any

import click

from runner.cli import _batch_options as shared
from runner.cli._options import json_flag
from runner.cli._verdict import Verdict
from runner.results.records import Results


@click.command()
@click.argument("paths", nargs=-1, required=True, type=shared.PATH, metavar="SHARD...")
@shared.output_option
@shared.baseline_option
@shared.fail_on_option()
@json_flag
def command(as_json: bool, **options: Any) -> None:
    """Join the outputs of shards. SHARD is a shard's output folder, or a folder of those.

    The models of a shard that is missing count as failed.
    """
    verdict = join(**options)
    verdict.show(options["out"], as_json)
    verdict.exit()


def join(*, paths: tuple[Path, ...], out: Path, baseline: Results | None, fail_on: list[str]) -> Verdict:
    from runner.batch.merging import merge

    return Verdict(merge(paths, out, baseline), baseline, fail_on)
