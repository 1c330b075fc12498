"""Publishing to the Hugging Face Hub: a repository for each model, changed in one commit or not at all."""

import logging
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, RepositoryNotFoundError

from runner.errors import RunnerError, UsageError
from runner.fetch.tools import without_credentials
from runner.publish.card import model_card
from runner.publish.documents import CHECKSUMS, NOTICE, checksummed_names, checksums, notice, stage
from runner.publish.downloads import Entry, File
from runner.publish.tokens import checked_token
from runner.results.records import Results
from runner.results.tables import format_bytes, to_json
from runner.text import one_line

ATTEMPTS = 3
CARD = "README.md"


@dataclass(frozen=True)
class HubPlan:
    """What publishing one model would do. With no `uploads`, `reason` says why."""

    entry: Entry
    repository: str
    revision: str | None
    uploads: Sequence[File] = ()
    deletions: Sequence[str] = ()
    reason: str = "is up to date"

    @property
    def delivers(self) -> bool:
        """Whether the repository will hold this run's downloads."""
        return bool(self.uploads or self.revision)

    def describe(self) -> str:
        if not self.uploads:
            return f"{self.repository} {self.reason}"
        size = format_bytes(sum(file.bytes for file in self.uploads))
        removal = f", removing {one_line(', '.join(self.deletions))}" if self.deletions else ""
        return f"commit {len(self.uploads)} files ({size}) to {self.repository}{removal}"


class Hub:
    def __init__(self, namespace: str, results: Results, scratch: Path, *, private: bool = False) -> None:
        if not re.fullmatch(r"\w+(?:[.-]\w+)*", namespace, re.ASCII):
            raise UsageError(
                f"{namespace!r} is not a user or organisation on the Hub. Each model gets its own repository there."
            )
        checked_token(get_token(), "HF_TOKEN")
        for handler in logging.getLogger("huggingface_hub").handlers:
            handler.addFilter(_redact)
        self._api = HfApi(library_name="onnx-zoo-runner")
        self._namespace = namespace
        self._results = results
        self._scratch = scratch
        self._private = private

    def plan(self, entry: Entry) -> HubPlan:
        repository = f"{self._namespace}/{entry.slug}-litert"
        files = self._files(entry)
        with _explained(repository):
            revision, present, old_checksums = self._look(repository)
        ours = checksummed_names(old_checksums) | {CHECKSUMS} if old_checksums else set()
        if foreign := sorted({file.name for file in files} & present - ours):
            raise RunnerError(
                f"{repository} has a {foreign[0]} that `runner publish` did not write, and it will not be replaced. "
                "Rename the model, or remove that file."
            )
        if old_checksums.encode() == files[-1].path.read_bytes() and ours <= present:
            return HubPlan(entry, repository, revision)
        deletions = sorted((ours & present) - {file.name for file in files})
        if deletions and entry.model.status != "passed":
            return HubPlan(entry, repository, None, reason="keeps its last whole version, since the model has failed")
        return HubPlan(entry, repository, revision, files, deletions)

    def apply(self, plan: HubPlan) -> dict[str, str]:
        """Carry out the plan, and give the address of each download."""
        revision = plan.revision
        if plan.uploads:
            with _explained(plan.repository):
                revision = self._commit(plan)
        if revision is None:
            return {}
        root = f"{self._api.endpoint}/{plan.repository}"
        return {
            download.file.name: f"{root}/resolve/{revision}/{quote(download.file.name)}"
            if len(download.members) == 1
            else f"{root}/tree/{revision}/{quote(Path(download.file.name).stem)}"
            for download in plan.entry.downloads
        }

    def _commit(self, plan: HubPlan) -> str | None:
        if plan.revision is None:
            self._api.create_repo(plan.repository, private=self._private or None, exist_ok=True)
        attempt = 0
        while plan.uploads:
            additions = [CommitOperationAdd(file.name, file.path) for file in plan.uploads]
            try:
                return self._api.create_commit(
                    plan.repository,
                    [*additions, *map(CommitOperationDelete, plan.deletions)],
                    commit_message="Publish validated artifacts",
                    parent_commit=plan.revision,
                ).oid
            except HfHubHTTPError as error:
                # The library retries uploads but not the commit, which may have landed all the same.
                attempt += 1
                status = error.response.status_code
                if attempt == ATTEMPTS or not (status >= 500 or status in (412, 429)):
                    raise
                time.sleep(2**attempt)
                plan = self.plan(plan.entry)
        return plan.revision

    def _files(self, entry: Entry) -> list[File]:
        """The checksums come last, and cover the rest. Nothing is dated, so an equal run gives equal files."""
        documents = {
            CARD: model_card(entry, self._results),
            NOTICE: notice([entry], self._results),
            "accuracy.json": to_json([entry.model]),
        }
        folder = self._scratch / entry.slug
        files = [member for download in entry.downloads for member in download.members] + stage(documents, folder)
        return files + stage({CHECKSUMS: checksums(files)}, folder)

    def _look(self, repository: str) -> tuple[str | None, set[str], str]:
        """The repository's commit, its files, and the checksums that we left there."""
        try:
            info = self._api.model_info(repository)
        except RepositoryNotFoundError:
            return None, set(), ""
        if self._private and not info.private:
            raise RunnerError(f"{repository} exists and is public. Make it private, or leave out --private.")
        present = {sibling.rfilename for sibling in info.siblings or []}
        if CHECKSUMS not in present or "onnx-zoo-runner" not in (info.tags or []):
            return info.sha, present, ""
        path = self._api.hf_hub_download(repository, CHECKSUMS, revision=info.sha, cache_dir=self._scratch / ".cache")
        return info.sha, present, Path(str(path)).read_text(encoding="utf-8", errors="replace")


def _redact(record: logging.LogRecord) -> bool:
    """The library logs the signed address of each upload that it tries again."""
    record.msg, record.args = without_credentials(record.getMessage()), None
    return True


@contextmanager
def _explained(repository: str) -> Iterator[None]:
    # What the library raises depends on its version, its HTTP client and the step, so all of it is caught.
    try:
        yield
    except RunnerError:
        raise
    except Exception as error:
        is_refusal = isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403)
        advice = " Set HF_TOKEN to a token that may write there." if is_refusal else ""
        # Upload addresses are signed.
        reason = without_credentials(one_line(str(error)))
        raise RunnerError(f"Cannot publish {repository} to the Hub: {reason}{advice}") from error
