"""Bringing a site's folder up to date, without touching any file that someone else put there."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.errors import UsageError
from runner.publish.downloads import File
from runner.results.files import check_writable, sha256_of, write_atomically

LISTING = ".site-files"


@dataclass(frozen=True)
class FolderPlan:
    folder: Path
    names: set[str]
    writes: list[File]
    removals: list[str]

    def describe(self) -> str:
        if not (self.writes or self.removals):
            return f"{self.folder} is up to date"
        removal = f", and remove {len(self.removals)} old ones" if self.removals else ""
        return f"write {len(self.writes)} files to {self.folder}{removal}"


def plan_folder(folder: Path, files: Sequence[File]) -> FolderPlan:
    listing = folder / LISTING
    owned = set(listing.read_text(encoding="utf-8").splitlines()) if listing.exists() else set()
    writes = []
    for file in files:
        path = folder / file.name
        if not _is_inside(folder, file.name):
            raise UsageError(f"{path} leads outside {folder}. Remove the link, or choose another folder.")
        if path.is_file() and path.stat().st_size == file.bytes and sha256_of(path) == file.sha256:
            continue
        if path.exists() and file.name not in owned:
            raise UsageError(f"{path} was not written for this site, and would be lost. Choose an empty folder.")
        check_writable(path)
        writes.append(file)
    names = {file.name for file in files}
    removals = [name for name in sorted(owned - names) if _is_inside(folder, name) and (folder / name).is_file()]
    return FolderPlan(folder, names, writes, removals)


def apply_folder(plan: FolderPlan) -> None:
    """Files arrive whole and in the order given, and old ones go last, so that no link breaks on the way."""
    if not (plan.writes or plan.removals):
        return
    _write_listing(plan.folder, [*plan.names, *plan.removals])
    partial = plan.folder / f"{LISTING}.partial"
    try:
        for file in plan.writes:
            (plan.folder / file.name).parent.mkdir(parents=True, exist_ok=True)
            partial.unlink(missing_ok=True)
            shutil.copyfile(file.path, partial)
            partial.replace(plan.folder / file.name)
    finally:
        partial.unlink(missing_ok=True)
    for name in plan.removals:
        (plan.folder / name).unlink()
    _write_listing(plan.folder, plan.names)


def _write_listing(folder: Path, names: Iterable[str]) -> None:
    write_atomically(folder / LISTING, "".join(f"{name}\n" for name in sorted(names)).encode())


def _is_inside(folder: Path, name: str) -> bool:
    return (folder / name).resolve().is_relative_to(folder.resolve())
