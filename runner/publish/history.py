"""`history.json`: the main figures of past runs, carried from one publication to the next."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar, Literal

from pydantic import TypeAdapter, ValidationError

from runner.errors import RunnerError, UsageError
from runner.fetch.download import Download, MissingError
from runner.fetch.settings import FetchError, FetchSettings
from runner.results.records import Results, Status
from runner.results.storage import MAX_RESULTS_BYTES, RESULTS_FILE, read_results
from runner.results.tables import column_named, table_rows

HISTORY_FILE = "history.json"
MAX_RUNS = 365


@dataclass
class Figures:
    """One row of a past run's table."""

    model: str
    target: str | None
    variant: str | None
    status: Status
    snr_db: float | None
    bytes: int | None
    latency_ms: float | None


@dataclass
class Run:
    created: str
    cpu: str
    rows: list[Figures]


@dataclass
class History:
    """Oldest run first."""

    # An exact artifact has an infinite signal-to-noise ratio, which JSON has no number for.
    __pydantic_config__: ClassVar = {"ser_json_inf_nan": "strings"}

    runs: list[Run]
    history_version: Literal[1] = 1

    def to_json(self) -> str:
        return _HISTORY.dump_json(self).decode() + "\n"


_HISTORY = TypeAdapter(History)


def run_of(results: Results) -> Run:
    snr = column_named("snr_db")
    rows = [
        Figures(row.model, row.target, row.variant, row.status, snr.value(row), row.bytes, row.latency_ms)
        for row in table_rows(results.models)
    ]
    return Run(results.created, results.cpu, rows)


def merge_runs(runs: Iterable[Run]) -> History:
    """A run is known by its time, so publishing it twice records it once."""
    by_time = {run.created: run for run in runs}
    return History([by_time[created] for created in sorted(by_time)][-MAX_RUNS:])


def parse_runs(content: bytes, origin: str) -> list[Run]:
    try:
        return _HISTORY.validate_json(content.removeprefix(b"\xef\xbb\xbf")).runs
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"{part}: " for part in first["loc"])
        raise UsageError(f"{origin} is not a history that this release can read: {place}{first['msg']}.") from error


def load_runs(location: str) -> list[Run]:
    """From a site's `history.json`, by address, file or folder; or from the results of one earlier run."""
    if location.startswith(("https://", "http://")):
        return _download_runs(location)
    path = Path(location)
    if path.is_dir():
        path /= HISTORY_FILE if (path / HISTORY_FILE).exists() else RESULTS_FILE
    if not path.is_file():
        raise UsageError(f"The history {path} does not exist.")
    if path.stat().st_size > MAX_RESULTS_BYTES:
        raise UsageError(f"{path} is larger than a history may be ({MAX_RESULTS_BYTES >> 20} MiB).")
    content = path.read_bytes()
    return parse_runs(content, str(path)) if _has_key(content, "history_version") else [run_of(read_results(path))]


def _has_key(content: bytes, key: str) -> bool:
    return re.search(rf'"{key}"\s*:'.encode(), content) is not None


def _download_runs(url: str) -> list[Run]:
    """A site that does not exist yet has no history. Any other failure must not erase the one that it has."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "downloaded-history.json")
        try:
            Download(url, FetchSettings(attempts=1, max_bytes=MAX_RESULTS_BYTES)).save(path)
        except MissingError:
            return []
        except FetchError as error:
            raise RunnerError(f"Cannot fetch the history: {error} Nothing was published.") from None
        content = path.read_bytes()
        if _has_key(content, "format_version"):
            return [run_of(read_results(path))]
        return parse_runs(content, "The file at the history's address")
