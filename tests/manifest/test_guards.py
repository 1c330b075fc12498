"""What a manifest from a stranger cannot do."""

import random
import tracemalloc
from pathlib import Path

import pytest

from runner.manifest import ManifestError, document, load_manifests
from tests.manifest.test_loading import FULL
from tests.mutations.texts import mutate_text


@pytest.fixture
def checkout(write):
    write("token", "repo/.git/config")
    write("private", "outside/secret.onnx")
    write("kept", "repo/models/m.onnx")
    Path("repo/models/link.onnx").symlink_to("../../outside/secret.onnx")
    Path("repo/photos").mkdir()
    Path("repo/photos/more").symlink_to("../models")
    return Path("repo")


@pytest.mark.parametrize(
    "keys",
    [
        "source: ../../outside/secret.onnx",
        "source: ABSOLUTE",
        "source: ~/secret.onnx",
        "source: ../models/link.onnx",
        "source: ../.git/config",
        "source: {recipe: ../../outside/export.py}",
        "source: ../models/m.onnx\nvalidation: {data: ../../outside}",
        "source: ../models/m.onnx\nvalidation: {data: {images: ../photos}}",
        "source: ../models/m.onnx\nvalidation: {data: {path: a.npz, labels: ../../outside/secret.onnx}}",
        "source: ../models/m.onnx\nvalidation: {data: {source: ../../outside/secret.onnx}}",
        "source: ../models/m.onnx\nquantization: {calibration: ../../outside}",
        "source: ../models/m.onnx\nreplacement: ../../outside/secret.onnx",
    ],
)
def test_a_manifest_stays_inside_its_checkout(checkout, refusal, keys):
    keys = keys.replace("ABSOLUTE", str(Path("outside/secret.onnx").absolute()))
    assert "leads " in refusal(keys, "repo/zoo/m.yaml")


def test_the_caller_sets_the_root(checkout, load, refusal):
    assert load("source: ../models/m.onnx", "repo/zoo/m.yaml")[0].source.path.read_text() == "kept"
    assert "leads outside" in refusal("source: ../models/m.onnx", "repo/zoo/m.yaml", root=Path("repo/zoo"))
    assert load("source: ../models/link.onnx", "repo/zoo/m.yaml", root=Path())[0].source.path.read_text() == "private"


@pytest.mark.parametrize("link", ["zoo/m.yaml", "zoo/defaults.yaml", "zoo"])
def test_a_link_cannot_show_another_file_through_a_message(checkout, write, link):
    write("", "outside/.git/config")
    write("hunter2: 1", "outside/m.yaml")
    if link != "zoo":
        write("source: m.onnx", "repo/zoo/a.yaml")
    (checkout / link).symlink_to(Path("outside" if link == "zoo" else "outside/m.yaml").absolute())
    with pytest.raises(ManifestError, match="outside") as failure:
        load_manifests([checkout / "zoo"])
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize("name", ["..", "../up", "/root", "a\\b", "a\nb", ".hidden", "-o", "Results.json", "x" * 200])
def test_a_name_is_a_plain_folder_name(refusal, name):
    assert "cannot be a model's name" in refusal(f'source: m.onnx\nname: "{name.encode("unicode_escape").decode()}"')


@pytest.mark.parametrize(
    "source",
    [
        "{url: 'file:///m.onnx'}",
        "{url: 'https://example.org/m', mirrors: ['file:///m.onnx']}",
        "{pypi: '--index-url=x'}",
        "{pypi: 'a @ https://example.org/a.tar.gz'}",
        "{pypi: ./local==1}",
        "{pypi: a==1, member: ../m.onnx}",
        "{huggingface: a/b, file: ../../../api/whoami}",
        "{huggingface: a/../api, file: m.onnx}",
        "{huggingface: a/b, file: m.onnx, revision: a/../..}",
    ],
)
def test_a_source_cannot_be_steered_elsewhere(refusal, source):
    assert refusal(f"source: {source}").startswith("m.yaml:1: source.")


@pytest.mark.parametrize("key", ["url", "path", "huggingface", "pypi"])
def test_a_refused_address_is_not_quoted(refusal, key):
    assert "secret" not in refusal(f"source: {{{key}: 'ftp://me:secret@example.org/m.onnx'}}")


def chain(link, length):
    return "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} {link.replace('*', f'*a{n}')}\n" for n in range(length))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: "source: m.onnx\n" + "#" * document.MAX_BYTES, "limit of 4 MiB"),
        (lambda: "[" * 10**6, "deeper than the limit"),
        (lambda: "- " * 900 + "x", "deeper than the limit"),
        (lambda: chain("[*]", 100), "deeper than the limit"),
        (lambda: chain("[*, *, *, *, *, *, *, *, *]", 20), "with aliases expanded"),
        (lambda: f"a: &a {'x' * 10**6}\nb: [{'*a,' * 100}]", "with aliases expanded"),
        (lambda: f"defaults: {{description: {'x' * 10**6}}}\nmodels: [{'{},' * 100}]", "with defaults applied"),
        (lambda: f"a: &a {{? {'x' * 10**6} : 1}}\nb: [{'*a,' * 100}]", "with aliases expanded"),
        (lambda: f"defaults: {{inputs: {{? {'x' * 10**6} : [1]}}}}\nmodels: [{'{},' * 100}]", "with defaults applied"),
        (lambda: f"source: {'x/' * 600}m.onnx", "at most 1024 characters"),
    ],
    ids=[
        "size",
        "nesting",
        "block nesting",
        "nesting by alias",
        "aliases",
        "aliases of text",
        "defaults",
        "aliases of keys",
        "keys in defaults",
        "path",
    ],
)
def test_limits(refusal, content, message):
    assert message in refusal(content().encode())


def test_a_manifest_past_the_size_limit_is_not_read_whole(write):
    with write("").open("wb") as file:
        file.truncate(16 * document.MAX_BYTES)
    tracemalloc.start()
    try:
        with pytest.raises(ManifestError, match="limit of 4 MiB"):
            load_manifests(["m.yaml"])
        assert tracemalloc.get_traced_memory()[1] < 2 * document.MAX_BYTES
    finally:
        tracemalloc.stop()


def test_problems_are_not_collected_without_end(write):
    with pytest.raises(ManifestError) as failure:
        load_manifests([write("- {name: m}\n" * 3000)])
    assert len(failure.value.problems) == 1001


def test_mutated_manifests_load_or_are_refused_with_a_line(load):
    chance, loaded, count = random.Random(0), 0, 5000
    originals = [FULL, *(path.read_text() for path in sorted(Path(__file__).parents[2].glob("manifests/*.yaml")))]
    for _ in range(count):
        text = chance.choice([FULL, chance.choice(originals)])
        for _ in range(chance.randint(1, 2)):
            text = mutate_text(text, chance)
        try:
            loaded += all(model.options() for model in load(text.encode()))
        except ManifestError as error:
            assert all(1 <= problem.place.line <= text.count("\n") + 2 for problem in error.problems), text
    assert 0.05 < loaded / count < 0.95, "the mutations must reach past the parser, and must also do harm"
