"""What the output folder keeps, and what it never touches."""

import hashlib
import json
import shutil

import pytest

from runner.batch import pipeline
from runner.batch.job import describe_failure
from runner.batch.output import DamagedArtifactError, open_output
from runner.errors import UsageError
from runner.results.records import ModelResult, StoredFile
from tests.batch.project import SLOW, save_model
from tests.guards.accidents import FULL_DISK, copy_cut_short


def install(out, source, path="m/net.tflite"):
    content = (source / "net.tflite").read_bytes()
    with open_output(out, ["m"]) as output:
        output.install("m", [StoredFile(path, len(content), hashlib.sha256(content).hexdigest())], source)


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "shard" / "m"
    folder.mkdir(parents=True)
    (folder / "net.tflite").write_bytes(b"earlier")
    return folder


@pytest.mark.parametrize("accident", [FULL_DISK, KeyboardInterrupt()])
def test_a_copy_that_is_cut_short_keeps_the_earlier_artifact(tmp_path, source, monkeypatch, accident):
    install(tmp_path / "out", source)
    (source / "net.tflite").write_bytes(b"later")
    monkeypatch.setattr(shutil, "copyfile", copy_cut_short(accident))
    with pytest.raises(type(accident)):
        install(tmp_path / "out", source)
    assert [file.read_bytes() for file in (tmp_path / "out").rglob("*.tflite")] == [b"earlier"]


@pytest.mark.parametrize("link", ["shard/m", "shard/m/net.tflite"])
def test_a_link_in_a_shard_brings_in_no_other_file(tmp_path, source, link):
    (tmp_path / link).rename(tmp_path / "private")
    (tmp_path / link).symlink_to(tmp_path / "private")
    with pytest.raises(DamagedArtifactError, match="outside its folder"):
        install(tmp_path / "out", source)


def test_a_model_cannot_list_the_files_of_another(tmp_path, source):
    with pytest.raises(DamagedArtifactError, match="not in this model's folder"):
        install(tmp_path / "out", source, "other/net.tflite")


def test_a_planted_receipt_removes_nothing_outside(tmp_path, source):
    (tmp_path / "precious").write_text("mine")
    install(tmp_path / "out", source)
    (tmp_path / "out/.runner/installed/m.json").write_text(json.dumps({"m/../../precious": None}))
    install(tmp_path / "out", source)
    assert (tmp_path / "precious").read_text() == "mine"
    assert (tmp_path / "out/m/net.tflite").read_bytes() == b"earlier"


@pytest.mark.parametrize("link", [".runner", ".runner/installed"])
def test_the_folders_own_state_cannot_be_a_link(tmp_path, source, link):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "out" / link).parent.mkdir(parents=True)
    (tmp_path / "out" / link).symlink_to(tmp_path / "elsewhere")
    with pytest.raises(UsageError, match="is a link"):
        install(tmp_path / "out", source)
    assert not list((tmp_path / "elsewhere").iterdir())


@pytest.fixture
def rebuilt(project):
    """The artifacts of a model whose source has changed since."""
    project.add("m")
    assert project.batch().exit_code == 0
    save_model(project.manifests / "m.onnx", seed=9)
    return project.artifacts()


@pytest.mark.parametrize("moment", ["building", "installing"])
def test_a_full_disk_keeps_the_earlier_artifacts(project, rebuilt, monkeypatch, moment):
    def build_on_a_full_disk(isolation, job, box, log, stop):
        box.write_outcome(ModelResult(job.name, "failed", describe_failure(FULL_DISK)))

    if moment == "building":
        monkeypatch.setattr(pipeline, "run_job", build_on_a_full_disk)
    else:
        monkeypatch.setattr(shutil, "copyfile", copy_cut_short(FULL_DISK))
    assert project.batch().exit_code == 1
    assert "No space left" in project.rows()["m"].error
    assert project.artifacts() == rebuilt


def test_an_interrupted_build_keeps_the_earlier_artifacts(project, rebuilt, monkeypatch):
    run_job = pipeline.run_job

    def interrupted(isolation, job, box, log, stop):
        stop.set()
        run_job(isolation, job, box, log, stop)

    save_model(project.manifests / "m.onnx", **SLOW)
    monkeypatch.setattr(pipeline, "run_job", interrupted)
    project.batch()
    assert "interrupted" in project.rows()["m"].error
    assert project.artifacts() == rebuilt
