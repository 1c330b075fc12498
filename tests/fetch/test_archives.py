import gzip
import random
import stat
import tarfile
import zipfile
from contextlib import suppress

import pytest

from runner.fetch import FetchError, archive
from tests.fetch.support import MODEL, OTHER_MODEL, sha256, split_model, tar_of, weight_of, zip_of
from tests.guards.accidents import fill_the_disk

PACKERS = {
    "zip": zip_of,
    "tar": lambda files: tar_of(files, ""),
    "tar.gz": tar_of,
    "tar.bz2": lambda files: tar_of(files, "bz2"),
    "tar.xz": lambda files: tar_of(files, "xz"),
}
each_packer = pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)


@pytest.fixture
def unpack(get, tmp_path):
    def unpack(content, **keys):
        (tmp_path / "archive").write_bytes(content)
        return get(path=tmp_path / "archive", **keys)

    return unpack


@each_packer
def test_a_member_comes_with_its_external_data(unpack, pack):
    graph, weights = split_model()
    content = pack({"./net/m.onnx": graph, "./net/weights.bin": weights, "weights.bin": b"no", "other.onnx": MODEL})
    assert weight_of(unpack(content, member="net/m.onnx").path) == weights


def test_the_only_model_needs_no_name(unpack):
    content = zip_of({"net\\M.ONNX": MODEL, "__MACOSX/net/._M.ONNX": b"fork", "README": b"text"})
    assert unpack(content).path.read_bytes() == MODEL


@pytest.mark.parametrize(
    ("member", "message"),
    [(None, "several models: 'a/decoder.onnx', 'a/encoder.onnx'"), ("encoder.onnx", "Did you mean 'a/encoder.onnx'")],
)
def test_the_member_is_not_guessed(unpack, member, message):
    with pytest.raises(FetchError, match=message):
        unpack(zip_of({"a/encoder.onnx": MODEL, "a/decoder.onnx": OTHER_MODEL}), member=member)


def test_a_plain_model_has_no_member(unpack):
    with pytest.raises(FetchError, match="not a zip or tar"):
        unpack(MODEL, member="m.onnx")


def test_the_pin_is_the_models_or_the_archives(server, get):
    content = zip_of({"a.onnx": MODEL, "b.onnx": OTHER_MODEL})
    url = server.serve("/both.zip", content)
    assert get(url=url, member="a.onnx", sha256=sha256(MODEL)).path.read_bytes() == MODEL
    assert get(url=url, member="b.onnx", sha256=sha256(content)).path.read_bytes() == OTHER_MODEL
    assert len(server.requests) == 1
    with pytest.raises(FetchError, match="the manifest pins"):
        get(url=url, member="a.onnx", sha256="0" * 64)


@each_packer
def test_a_members_name_is_never_a_path(unpack, pack, tmp_path, cache):
    for name in "../../../../escaped.onnx", str(tmp_path / "escaped.onnx"):
        assert unpack(pack({name: MODEL})).path.is_relative_to(cache)
    assert list(tmp_path.rglob("escaped.onnx")) == []


def test_links_are_refused(unpack, tmp_path):
    (tmp_path / "private.onnx").write_bytes(MODEL)
    link = zipfile.ZipInfo("m.onnx")
    link.external_attr = stat.S_IFLNK << 16
    target = str(tmp_path / "private.onnx")
    as_weights = tar_of({"m.onnx": split_model()[0], "weights.bin": target})
    for content in zip_of({link: target}), tar_of({"m.onnx": target}), as_weights:
        with pytest.raises(FetchError, match="is a link"):
            unpack(content)


@pytest.mark.parametrize(
    "bomb",
    [
        lambda: zip_of({"m.onnx": bytes(2**22)}),
        lambda: zip_of({"m.onnx": split_model()[0], "weights.bin": bytes(2**22)}),
        lambda: tar_of({"skipped": bytes(2**22), "m.onnx": b"small"}),
    ],
    ids=["model", "weights", "skipped member"],
)
def test_expansion_has_a_limit(unpack, monkeypatch, bomb):
    monkeypatch.setattr(archive, "ALWAYS_ALLOWED_BYTES", 2**20)
    with pytest.raises(FetchError, match="expands to more than its limit"):
        unpack(bomb())


@pytest.mark.parametrize(("kind", "message"), [(tarfile.REGTYPE, "expands to more"), (tarfile.XHDTYPE, "tar headers")])
def test_a_huge_declared_size_is_refused_before_reading(unpack, kind, message):
    entry = tarfile.TarInfo("m.onnx")
    entry.type, entry.size = kind, 2**31
    with pytest.raises(FetchError, match=message):
        unpack(gzip.compress(entry.tobuf() + bytes(1024)))


def test_zip_methods_that_expand_in_memory_are_refused(unpack):
    with pytest.raises(FetchError, match="another method than deflate"):
        unpack(zip_of({"m.onnx": MODEL}, zipfile.ZIP_BZIP2))


@each_packer
def test_an_archive_that_is_cut_short(unpack, pack):
    with pytest.raises(FetchError, match="is damaged"):
        unpack(pack({"m.onnx": MODEL})[:9000])


@each_packer
def test_mutated_archives_give_a_file_or_a_message(unpack, pack, cache):
    chance, whole = random.Random(0), pack({"net/m.onnx": MODEL[:300], "README": b"text"})
    for _ in range(60):
        content = bytearray(whole)
        content[chance.randrange(min(len(content), 1600))] = chance.randrange(256)
        with suppress(FetchError):
            assert unpack(bytes(content)).path.is_file()
    assert list((cache / "downloads" / "scratch").iterdir()) == []


def test_members_that_each_fit_count_together(unpack, monkeypatch):
    monkeypatch.setattr(archive, "ALWAYS_ALLOWED_BYTES", 2**20)
    files = {"saved_model.pb": b"graph"} | {f"variables/{part}": bytes(2**19 + 1) for part in "ab"}
    with pytest.raises(FetchError, match="expands to more than its limit"):
        unpack(zip_of(files))


def test_a_saved_models_members_cannot_climb_out_of_the_cache_entry(unpack):
    fetched = unpack(zip_of({"saved_model.pb": b"graph", "variables/../../up": b"x", "variables/.hidden": b"x"}))
    assert fetched.files == (fetched.path,)


def test_a_full_disk_is_not_taken_for_damage(unpack, monkeypatch):
    monkeypatch.setattr(archive.shutil, "copyfileobj", fill_the_disk)
    with pytest.raises(FetchError, match="No space left"):
        unpack(zip_of({"m.onnx": MODEL}))
