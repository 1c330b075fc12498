"""One run of `runner publish`. Every destination is checked before any is changed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from runner.errors import UsageError
from runner.publish.documents import CHECKSUMS, NOTICE, checksums, notice, stage, table_documents
from runner.publish.downloads import File, collect_entries, download_files
from runner.publish.github import GitHub
from runner.publish.history import HISTORY_FILE, load_runs, merge_runs, run_of
from runner.publish.releases import Releases
from runner.publish.site.folder import FolderPlan, apply_folder, plan_folder
from runner.publish.site.pages import render_site
from runner.results.files import check_writable, write_atomically
from runner.results.records import INTERRUPTED, Results
from runner.results.storage import RESULTS_FILE, read_results
from runner.text import one_line

if TYPE_CHECKING:
    from runner.publish.hub import Hub, HubPlan

Report = Callable[[str], None]


@dataclass(frozen=True)
class Destinations:
    """Where to publish. `commit` is what a new release's tag points at, by default the default branch."""

    tables: Path | None = None
    site: Path | None = None
    title: str = "Model zoo"
    history: Sequence[str] = ()
    github: GitHub | None = None
    tag: str | None = None
    commit: str | None = None
    huggingface: str | None = None
    private: bool = False


def publish(source: Path, to: Destinations, *, dry_run: bool = False, report: Report = print) -> None:
    """Publish a results file, or the one in a folder, with the validated artifacts that lie beside it."""
    results_file = source / RESULTS_FILE if source.is_dir() else source
    results = read_results(results_file)
    tables = _plan_tables(results, to.tables) if to.tables else {}
    if to.site or to.github or to.huggingface:
        if results.shard:
            raise UsageError(f"{results_file} holds one shard of a run. Join the shards with `runner merge` first.")
        # Its unfinished models would lose their downloads, and stay in the history as failures.
        if any(model.error == INTERRUPTED for model in results.models):
            raise UsageError(f"{results_file} is from an interrupted run. Run `runner batch` again to finish it.")
        with TemporaryDirectory(prefix="runner-publish-") as scratch:
            _Publication(results_file, results, to, Path(scratch), report).run(dry_run)
    if to.tables:
        report(f"Tables: write {', '.join(map(str, tables))}" if tables else f"Tables: {to.tables} is up to date")
        for path in [] if dry_run else tables:
            write_atomically(path, tables[path])
    if dry_run:
        report("This was a dry run: nothing was changed.")


def _plan_tables(results: Results, folder: Path) -> dict[Path, bytes]:
    contents = {folder / name: text.encode() for name, text in table_documents(results).items()}
    stale = {path: content for path, content in contents.items() if not path.is_file() or path.read_bytes() != content}
    for path in stale:
        check_writable(path)
    return stale


class _Publication:
    def __init__(self, results_file: Path, results: Results, to: Destinations, scratch: Path, report: Report) -> None:
        self.results, self.to, self.scratch, self.report = results, to, scratch, report
        self.entries = collect_entries(results, results_file.parent, scratch)
        self.downloads = download_files(self.entries)
        self.releases = Releases(to.github) if to.github else None

        runs = [run for location in to.history for run in load_runs(location)]
        if to.site and (to.site / HISTORY_FILE).exists():
            runs += load_runs(str(to.site / HISTORY_FILE))
        runs += self.releases.past_runs() if self.releases else []
        self.history = merge_runs([*runs, run_of(results)])

        documents = table_documents(results) | {
            NOTICE: notice(self.entries, results),
            CHECKSUMS: checksums(self.downloads),
            HISTORY_FILE: self.history.to_json(),
        }
        self.documents = stage(documents, scratch / "documents")
        self.results_file = File.at(results_file, RESULTS_FILE)

    def run(self, dry_run: bool) -> None:
        self._report_what_stays()
        to, report = self.to, self.report
        release = None
        if self.releases and self.downloads:
            release = self.releases.plan(self.results, [*self.downloads, *self.documents, self.results_file], to.tag)
        commits = self._plan_hub()
        hosted = download_files(self.entries if release else (plan.entry for _, plan in commits if plan.delivers))
        unhosted = sorted(set(self.downloads) - set(hosted), key=lambda file: file.name)
        site = self._plan_site(to.site, unhosted, {}) if to.site else None

        links: dict[str, str] = {}
        for hub, commit in commits:
            report(f"Hub: {commit.describe()}")
            links |= {} if dry_run else hub.apply(commit)
        if self.releases and release:
            report(f"GitHub: {release.describe()}")
            links |= {} if dry_run else self.releases.apply(release, to.commit, report)
        if site:
            site = self._plan_site(site.folder, unhosted, links) if links else site
            if dry_run and hosted:
                report(f"Site: update {site.folder} with links to the files above")
            else:
                report(f"Site: {site.describe()}")
            if not dry_run:
                apply_folder(site)

    def _report_what_stays(self) -> None:
        if self.results.skipped:
            self.report(f"Not offered: {one_line(', '.join(self.results.skipped))} (left out by the run's filters)")
        for entry in self.entries:
            model, name = entry.model, one_line(entry.model.name)
            if model.weights == "seeded":
                self.report(f"Not offered: {name}, whose weights are seeded")
            elif not entry.downloads:
                self.report(f"Not offered: {name} ({model.status})")
            elif withheld := [f"{a.target} {a.variant} ({a.status})" for a in model.artifacts if a.status != "passed"]:
                self.report(f"Not offered: {name} as {one_line(', '.join(withheld))}")
            if entry.downloads and model.skipped_targets:
                self.report(
                    f"Not offered: {name} as {one_line(', '.join(model.skipped_targets))} (left out by --target)"
                )
            if entry.downloads and not model.license:
                self.report(f"No licence is stated for {name}; add `license:` to its manifest")
        if not self.downloads and (self.to.github or self.to.huggingface):
            self.report("No artifact can be offered, so what was last released stays as it is")

    def _plan_hub(self) -> "list[tuple[Hub, HubPlan]]":
        if not self.to.huggingface:
            return []
        from runner.publish.hub import Hub  # Slow to import.

        hub = Hub(self.to.huggingface, self.results, self.scratch / "hub", private=self.to.private)
        return [(hub, hub.plan(entry)) for entry in self.entries if entry.downloads]

    def _plan_site(self, folder: Path, unhosted: Sequence[File], links: Mapping[str, str]) -> FolderPlan:
        """Artifacts that go nowhere else are copied into the site."""
        copies = [replace(file, name=f"downloads/{file.name}") for file in unhosted]
        links = {**links, **{file.name: f"downloads/{file.name}" for file in unhosted}}
        pages = render_site(self.results, self.entries, self.history, links, self.to.title)
        return plan_folder(folder, [*copies, *self.documents, *stage(pages, self.scratch / "site")])
