"""The text files that travel with the artifacts: tables, checksums, licences and provenance."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from runner.publish.downloads import Entry, File
from runner.results import tables
from runner.results.markdown import summary_markdown
from runner.results.records import ModelResult, Results
from runner.text import one_line

CHECKSUMS = "SHA256SUMS"
NOTICE = "NOTICE.txt"
NO_LICENSE = "not stated"


def table_documents(results: Results) -> dict[str, str]:
    return {
        "accuracy.md": summary_markdown(results),
        "accuracy.csv": tables.to_csv(results.models),
        "accuracy.json": tables.to_json(results.models),
    }


def checksums(files: Iterable[File]) -> str:
    """In the form that `sha256sum --check` reads."""
    return "".join(f"{file.sha256}  {one_line(file.name)}\n" for file in files)


def checksummed_names(text: str) -> set[str]:
    return {line.partition("  ")[2] for line in text.splitlines()}


def provenance(model: ModelResult) -> dict[str, str]:
    facts = {
        "Licence": model.license or NO_LICENSE,
        "Source": model.source and model.source.location,
        "Source SHA-256": model.source and model.source.sha256,
    }
    return {label: one_line(value) for label, value in facts.items() if value}


def notice(entries: Iterable[Entry], results: Results) -> str:
    """Each download's licence and origin, and the changes made to it."""
    tools = one_line(tables.tool_versions(results))
    sections = [f"Each file is converted from the source named with it, and keeps its licence.\nMade with {tools}.\n"]
    for entry in entries:
        if entry.downloads:
            facts = [
                *provenance(entry.model).items(),
                *(("Note", one_line(note)) for note in entry.model.notes),
                *(("File", download.file.name) for download in entry.downloads),
            ]
            sections.append(one_line(entry.model.name) + "\n" + "".join(f"  {k}: {v}\n" for k, v in facts))
    return "\n".join(sections)


def stage(documents: Mapping[str, str], folder: Path) -> list[File]:
    """Put texts on disk, to be handled like any other published file."""
    for name, text in documents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return [File.at(folder / name, name) for name in documents]
