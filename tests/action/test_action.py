"""The action's own steps, from another repository's folder. They install the package, and so need the network."""

import json
import shutil

import onnx
import pytest
import yaml
from markdown_it import MarkdownIt

from tests.action.github_runner import ACTION, ROOT, Repository
from tests.batch.project import Project, running_engine
from tests.publish.github_stand_in import GitHubStandIn

HOSTILE = "x\n::set-output name=a::b\n##[add-mask]c <img src=x> @all $(touch pwned) 100%"


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "their repository")
    for name in ("venv.py", "pip.py", "onnx.py", "runner.py"):
        (project.root / name).write_text("open('pwned', 'w')")
    yield project
    assert not (project.root / "pwned").exists()


@pytest.fixture
def repository(project, tmp_path, tmp_path_factory):
    temporary = tmp_path_factory.getbasetemp() / "runner temp"
    temporary.mkdir(exist_ok=True)
    with GitHubStandIn() as github:
        yield Repository(project.root, tmp_path / "storage", temporary, github)


def test_no_expression_is_pasted_into_a_script():
    steps = ACTION["runs"]["steps"]
    assert not [step for step in steps if "${{" in step.get("run", "")]
    assert [name for name in ACTION["inputs"] if f"inputs.{name}" not in json.dumps(steps)] == []


def test_the_reusable_workflow_passes_only_inputs_that_exist():
    jobs = yaml.safe_load((ROOT / ".github/workflows/zoo.yml").read_text())["jobs"].values()
    passed = [step["with"] for job in jobs for step in job["steps"] if step["uses"] == "./.onnx-zoo-runner"]
    assert len(passed) == 3
    assert {name for inputs in passed for name in inputs} <= ACTION["inputs"].keys()


def test_the_manual_lists_every_input_and_output():
    manual = (ROOT / "docs/action.md").read_text()
    assert [name for name in [*ACTION["inputs"], *ACTION["outputs"]] if f"`{name}`" not in manual] == []


@pytest.mark.system
def test_a_pull_request(project, repository):
    project.add("good")
    project.add("odd")
    model = onnx.load(project.manifests / "odd.onnx")
    model.graph.node[1].op_type, model.graph.node[1].domain, model.graph.node[1].name = "Odd", "custom", HOSTILE
    model.opset_import.add(domain="custom", version=1)
    onnx.save(model, project.manifests / "odd.onnx")
    (project.manifests / "odd.yaml").write_text("# A comment.\n\nsource: odd.onnx\n")
    # With no image named, the action builds one. Podman's machine may reach no registry for the base.
    base = {"base_image": "localhost/onnx-zoo-runner-base:test"} if running_engine() == "podman" else {}

    job = repository.run(release="true", **base)

    assert (job.status, job.outputs["passed"], job.outputs["failed"]) == (1, "1", "1"), job.log
    assert project.rows(repository.artifacts / "converted-models")["good"].isolation == "container"
    assert list(project.artifacts(repository.artifacts / "converted-models")) == ["good/good_float32.tflite"]
    (annotation,) = job.commands
    assert annotation.startswith("::error file=manifests/odd.yaml,line=3,title=odd failed::")
    assert "100%25" in annotation
    assert "1 of 2 models passed" in job.summary
    (comment,) = repository.github.comments
    assert job.summary in comment["body"]

    shutil.copy(job.outputs["results"], project.root / "baseline.json")
    project.add("odd")
    job = repository.run(baseline="baseline.json", image="onnx-zoo-runner:action", release="true")
    assert (job.status, job.commands, job.outputs["regressions"]) == (0, [], "0"), job.log
    assert "good passed (cached)" in job.log
    (comment,) = repository.github.comments
    assert "fixed" in comment["body"]
    assert not repository.github.releases

    repository.github.read_only = True
    job = repository.run(image="onnx-zoo-runner:action")
    assert (job.status, "cache/save" in job.ran) == (0, False)
    assert [command.partition("::The")[0] for command in job.commands] == ["::notice title=No comment was posted"]


@pytest.mark.system
def test_plan_matrix_merge_and_publish(project, repository):
    for name in ("a", "bb", "ccc"):
        project.add(name, license="MIT")
    shards = json.loads(repository.run("schedule", command="plan", shards="2", isolation="process").outputs["shards"])
    assert shards == ["1/2", "2/2"]
    merge = {"command": "merge", "isolation": "process", "release": "true", "site": str(project.root / "site")}

    assert repository.run("schedule", shard=shards[0], isolation="process", manifests="manifests/*.yaml\n").status == 0
    job = repository.run("schedule", **merge)
    assert (job.status, job.outputs["failed"], repository.github.releases) == (1, "1", [])

    assert repository.run("schedule", shard=shards[1], isolation="process").status == 0
    job = repository.run("schedule", **merge)
    assert (job.status, job.outputs["passed"]) == (0, "3"), job.log
    (release,) = repository.github.published()
    assert sum(name.endswith(".tflite") for name in repository.github.files(release)) == 3
    assert (project.root / "site" / "index.html").exists()
    assert not repository.github.comments


@pytest.mark.system
def test_wrong_inputs_and_manifests_are_annotated(project, repository, tmp_path):
    project.add("m")
    job = repository.run(only=HOSTILE, isolation="process")
    assert (job.status, len(job.commands), job.ran[-2:]) == (2, 1, ["Run", "Comment"])
    assert "must be one of: true, false" in repository.run(comment="yes", isolation="process").commands[0]

    shutil.copy(project.manifests / "m.onnx", tmp_path / "private.onnx")
    project.describe("m", source=str(tmp_path / "private.onnx"))
    job = repository.run(isolation="process")
    assert job.status == 2
    assert job.commands[0].startswith("::error file=manifests/m.yaml,line=1,title=Invalid manifest::")


@pytest.mark.system
def test_a_run_that_stops_replaces_the_earlier_table(project, repository):
    project.add("m")
    assert repository.run(isolation="process").status == 0
    assert "1 of 1 model passed" in repository.github.comments[0]["body"]
    project.describe("m", **{"<img src=x> @all": 1})
    job = repository.run(isolation="process")
    (comment,) = repository.github.comments
    assert job.status == 2
    assert "stopped without results" in job.summary
    assert job.summary in comment["body"]
    assert "passed" not in comment["body"]
    html = MarkdownIt("js-default", {"html": True}).render(job.summary)
    assert "&lt;img src=x&gt;" in html
    assert "<img" not in html


@pytest.mark.system
def test_history_is_taken_and_unused_inputs_are_named(project, repository):
    project.add("m", license="MIT")
    unused = {"shards": "2", "engine": "podman", "release_tag": "v1"}
    earlier = ROOT / "tests/results/version_1.json"
    job = repository.run("schedule", isolation="process", site="site", history=str(earlier), **unused)
    assert job.status == 0, job.log
    assert sorted(command.split("`")[1] for command in job.commands) == ["engine", "release-tag", "shards"]
    assert len(json.loads((project.root / "site/history.json").read_text())["runs"]) == 2
