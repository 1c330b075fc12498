"""The site's pages, as text. Templates escape all that they print, and pages may load nothing from elsewhere."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from runner.publish.documents import provenance
from runner.publish.downloads import Entry
from runner.publish.history import History, Run
from runner.publish.site import plots
from runner.publish.snippets import usage_snippet
from runner.results import tables
from runner.results.records import Results
from runner.text import one_line

SHOWN_RUNS = 60

_FOLDER = Path(__file__).parent
_OVERVIEW_COLUMNS = ("status", "cosine", "snr_db", "metrics", "bytes", "latency_ms", "reference_latency_ms")


def render_site(
    results: Results, entries: Sequence[Entry], history: History, links: Mapping[str, str], title: str
) -> dict[str, str]:
    """Each page by its path. `links` has the address of each download, absolute or from the site's root."""
    templates = _templates()
    templates.globals.update(results=results, site_title=title, links=links)
    pages = {file.name: file.read_text(encoding="utf-8") for file in sorted((_FOLDER / "static").iterdir())}
    past = _runs_by_model(history)
    for entry in entries:
        rows = tables.table_rows([entry.model])
        runs = past[entry.model.name][-SHOWN_RUNS:]
        styles = plots.series_styles([*rows, *(row for run in runs for row in run.rows)])
        pages[f"models/{entry.slug}.html"] = templates.get_template("model.html").render(
            root="../",
            entry=entry,
            model=entry.model,
            rows=rows,
            columns=[
                column for column in tables.used_columns(rows) if column.key not in ("model", "target", "variant")
            ],
            styles=styles,
            tradeoffs=plots.tradeoff_plots(rows, styles),
            trends=plots.history_plots(runs, styles),
            runs=runs,
        )
    listed = [(entry, row) for entry in entries for row in tables.table_rows([entry.model])]
    used = tables.used_columns([row for _, row in listed])
    pages["index.html"] = templates.get_template("index.html").render(
        root="",
        entries=entries,
        listed=listed,
        columns=[column for column in used if column.key in _OVERVIEW_COLUMNS],
        choices={
            "task": sorted({entry.model.task for entry in entries if entry.model.task}),
            "variant": list(plots.series_styles(row for _, row in listed)),
            "status": sorted({row.status for _, row in listed}),
        },
    )
    return pages


def _runs_by_model(history: History) -> dict[str, list[Run]]:
    runs: dict[str, list[Run]] = defaultdict(list)
    for run in history.runs:
        for row in run.rows:
            own = runs[row.model]
            if not own or own[-1].created != run.created:
                own.append(replace(run, rows=[]))
            own[-1].rows.append(row)
    return runs


def _templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(_FOLDER / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals.update(tables=tables, plots=plots, provenance=provenance, usage_snippet=usage_snippet)
    templates.filters.update(text=one_line, size=tables.format_bytes, moment=_moment, series=plots.series_name)
    templates.tests["address"] = lambda text: re.fullmatch(r"https?://\S+", text) is not None
    return templates


def _moment(created: str) -> str:
    return re.sub(r"T(\d\d:\d\d).*Z", r" \1 UTC", created)
