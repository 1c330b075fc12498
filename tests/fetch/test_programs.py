"""Sources that run another program: wheels through pip, and recipes."""

import json
import os
import subprocess
import sys
import time

import psutil
import pytest

from runner.fetch import FetchError
from runner.fetch.tools import pip_environment
from tests.fetch.support import MODEL, sha256, split_model, status, tar_of, zip_of

PREAMBLE = "import json, os, subprocess, sys, time\nfrom pathlib import Path\noutput = Path(sys.argv[1])\n"


@pytest.fixture
def index(server, monkeypatch):
    """A package index with one wheel, and pip configured for it alone."""
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
    monkeypatch.setenv("PIP_INDEX_URL", server.base.replace("://", "://me:secret@") + "/simple")
    wheel = {
        "tinynet/__init__.py": "GREETING = 'from the wheel'",
        "tinynet/model.onnx": MODEL,
        "tinynet-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: tinynet\nVersion: 1.0\n",
        "tinynet-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "tinynet-1.0.dist-info/RECORD": "",
    }
    files = {"tinynet-1.0-py3-none-any.whl": zip_of(wheel), "tinynet-2.0.tar.gz": tar_of({"tinynet/setup.py": b""})}
    page = "".join(f'<a href="{server.serve(f"/{name}", content)}">{name}</a>' for name, content in files.items())
    server.serve("/simple/tinynet/", None, *[status(200, {"Content-Type": "text/html"}, page.encode())] * 5)
    return server


@pytest.fixture
def export(get, tmp_path):
    """Runs a recipe with this body, and gives the text that it wrote."""
    script = tmp_path / "recipes" / "export.py"
    script.parent.mkdir()

    def export(body, **keys):
        script.write_text(PREAMBLE + body)
        return get(**{"recipe": script, "allow_recipes": True} | keys).path.read_text()

    export.folder = script.parent
    return export


def test_a_wheel_comes_from_pips_index_once(index, get):
    assert get(pypi="tinynet==1.0", member="tinynet/model.onnx", sha256=sha256(MODEL)).path.read_bytes() == MODEL
    index.requests.clear()
    assert get(pypi="tinynet==1.0").info.location == "pypi:tinynet==1.0"
    assert index.requests == []


def test_a_source_distribution_is_never_built(index, get):
    with pytest.raises(FetchError, match=r"(?s)wheel of tinynet==2\.0.*No matching distribution") as failure:
        get(pypi="tinynet==2.0")
    assert [path for path, _ in index.requests] == ["/simple/tinynet/"]
    assert "secret" not in str(failure.value)


def test_a_recipe_needs_leave_even_when_it_is_cached(export):
    body = "Path('ran').touch(); output.write_text('model')"
    with pytest.raises(FetchError, match="--allow-recipes"):
        export(body, allow_recipes=False)
    assert not (export.folder / "ran").exists()
    assert export(body) == "model"
    with pytest.raises(FetchError, match="--allow-recipes"):
        export(body, allow_recipes=False)


def test_a_recipe_sees_no_tokens_and_none_of_our_packages(export, monkeypatch, cache):
    for name in "GITHUB_TOKEN", "ANY_NAME", "HF_HUB_TOKEN", "PIP_INDEX_URL":
        monkeypatch.setenv(name, "secret")
    monkeypatch.setenv("HTTPS_PROXY", "http://me:secret@127.0.0.1:3128")
    body = "import importlib.util as u; output.write_text(json.dumps([dict(os.environ), bool(u.find_spec('yaml'))]))"
    environment, has_our_packages = json.loads(export(body))
    assert [value for value in environment.values() if "secret" in value] == []
    assert environment["HTTPS_PROXY"] == "http://127.0.0.1:3128"
    assert environment["HOME"].startswith(str(cache))
    assert not has_our_packages


def test_a_recipes_packages_are_installed_once(index, export):
    body = '# /// script\n# dependencies = [\n#   "tinynet==1.0",\n# ]\n# ///\nimport tinynet\n'
    with pytest.raises(FetchError, match="not installed yet"):
        export(body, offline=True)
    assert export(body + "output.write_text(tinynet.GREETING)") == "from the wheel"
    index.requests.clear()
    assert export(body + "output.write_text(tinynet.GREETING.upper())") == "FROM THE WHEEL"
    assert index.requests == []


@pytest.mark.parametrize("changed", ["helper.py", "settings.txt", "checkpoint.pt"])
def test_a_recipe_runs_again_only_when_something_that_it_uses_changes(export, changed):
    for name in "helper.py", "settings.txt", "checkpoint.pt", "unrelated.py":
        (export.folder / name).write_text("# 1")
    body = "import helper; Path('settings.txt').read_text(); output.write_text(str(time.time_ns()))"
    first = export(body, arguments=["--from=checkpoint.pt"])
    (export.folder / "unrelated.py").write_text("# 2")
    assert export(body, arguments=["--from=checkpoint.pt"]) == first
    (export.folder / changed).write_text("# 2")
    assert export(body, arguments=["--from=checkpoint.pt"]) != first


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("raise KeyError('head')", r"(?s)export\.py failed with status 1.*KeyError: 'head'"),
        ("os.kill(os.getpid(), 9)", "stopped by signal 9"),
        ("pass", "wrote no model"),
        ("output.symlink_to(Path(sys.argv[0]))", "wrote no model"),
        ('# /// script\n# dependencies = ["--pre"]\n# ///\n', "must be a list of requirements"),
        ("# /// script\n# dependencies = [\n# ///\n", "cannot read its"),
    ],
)
def test_failing_recipes(export, body, message):
    with pytest.raises(FetchError, match=message):
        export(body)


def test_a_failing_programs_output_is_quoted_without_credentials(export):
    with pytest.raises(FetchError, match=r"cannot reach http://127\.0\.0\.1/simple") as failure:
        export("sys.exit('cannot reach http://me:secret@127.0.0.1/simple?key=secret')")
    assert "secret" not in str(failure.value)


def test_pip_gets_the_login_of_its_index_and_no_token(index):
    assert [name for name, value in pip_environment().items() if "secret" in value] == ["PIP_INDEX_URL"]


def test_a_recipes_weights_cannot_be_a_link_to_another_file(export):
    body = f"output.write_bytes({split_model()[0]!r}); output.with_name('weights.bin').symlink_to(sys.argv[0])"
    with pytest.raises(FetchError, match="outside the model's own files"):
        export(body)


SLOW = "Path('pid').write_text(str(subprocess.Popen(['sleep', '20']).pid)); os.rename('pid', 'child'); time.sleep(20)"


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def has_ended(pid_file):
    try:
        return psutil.Process(int(pid_file.read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_slow_recipe_is_ended_with_its_children(export):
    with pytest.raises(FetchError, match="took longer than 2 s"):
        export(SLOW, tool_timeout=2)
    assert eventually(lambda: has_ended(export.folder / "child"))


def test_a_recipe_does_not_outlive_a_killed_run(tmp_path):
    (tmp_path / "export.py").write_text(PREAMBLE + SLOW)
    (tmp_path / "m.yaml").write_text("source: {recipe: export.py}")
    with subprocess.Popen([sys.executable, "-m", "runner", "check", tmp_path, "--fetch", "--allow-recipes"]) as run:
        assert eventually((tmp_path / "child").exists)
        run.kill()
    assert eventually(lambda: has_ended(tmp_path / "child"))
