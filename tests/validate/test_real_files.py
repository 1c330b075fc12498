"""Labels find their own images, and pictures and Parquet rows are read right, however the files were saved."""

import io
import json

import numpy as np
import pyarrow
import pytest
from PIL import Image
from pyarrow.parquet import write_table

from runner import UsageError
from runner.results.records import TensorInfo
from tests.validate.test_data import GREY, IMAGE, PIXELS, ROWS, VECTOR, read


def write_images(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS).save(folder / name)


def labelled(folder, names, content, file="labels.csv"):
    write_images(folder, names)
    (folder / file).write_text(content, encoding="utf-8")
    return read(folder, IMAGE, labels=folder / file)


def classes(samples):
    return [sample.label.item() for sample in samples]


def shown(sample):
    return sample.feed["image"][0].transpose(1, 2, 0) * 255


@pytest.mark.parametrize(
    ("names", "content"),
    [
        (["001.png", "002.png"], "image_id,label\n002,15\n001,3"),
        (["001.png", "002.png"], "image_id,label\n2,15\n1,3"),
        (["10.png", "2.png"], "id,label\n2,15\n10,3"),
        (["01.png", "1.png"], "file,label\n1,15\n01,3"),
        (["a.png", "b.png"], 'file,label,note\nb.png,15,"two\nlines; a\ttab"\na.png,3,'),
        (["a.png", "b.png"], "file,category,label\nb.png,8,15\na.png,7,3"),
        (["a.png", "b.png"], "class,file,label\ndog,b,15\ncat,a,3"),
        (["a.png", "b.png"], "file,label,width\nname,number,px\nb.png,15,24\na.png,3,24"),
        (["a.png", "b.png"], ",label\n0,3\n1,15"),
        (["a.png", "b.png"], "b.png\t15\na.png 3"),
        (["a,b.png", "c.png"], "c.png 15\na,b.png 3"),
        (["a;b.png", "c.png"], "c.png,15\na;b.png,3"),
        (["a b.png", "c.png"], "15 c.png\n3 a b.png"),
        (["#1.png", "c.png"], "# version,2\nc.png,15\n#1.png,3"),
        (["IMG.JPG", "c.png"], "c.png,15\nimg.jpg,3"),
        (["a.jpg", "a.png"], "a.png,15\na.jpg,3"),
        (["a.left.png", "a.top.png"], "a.top,15\na.left,3"),
        (["1e3.png", "no.png"], "no,15\n1e3,3"),
        (["cat/1.png", "dog/1.png"], "./dog/1.png,15\nD:\\pets\\cat\\1.png,3"),
    ],
)
def test_each_image_gets_its_own_label(tmp_path, names, content):
    assert classes(labelled(tmp_path, names, content)) == [3, 15]


@pytest.mark.parametrize(
    ("names", "file", "content", "message"),
    [
        (["2.png", "10.png"], "l.txt", "3\n15", r"whether .*10\.png comes before or after .*2\.png"),
        (["2/a.png", "10/b.png"], "l.json", "[3, 15]", "before or after"),
        (["cat/1.png", "dog/1.png"], "l.csv", "cat/1.png,3", "none for another folder's 1.png"),
        (["a.png"], "l.csv", "file,class,target\na.png,1,2", "head the right one 'label'"),
        (["a.png"], "l.csv", "id,label\nphoto_a,3", "no label for a.png. Its names are like 'photo_a'"),
        (["a.png", "b.png"], "l.csv", "label\nn/a\n3", "Line 2, 'n/a', is not a class number"),
        (["a.png", "b.png"], "l.json", "[3, null]", "'None' for entry 2"),
        (["a.png"], "l.json", '{"a.png": "cat"}', "'cat' for a.png"),
        (["a.png"], "l.csv", "", "it is empty"),
        pytest.param(["a.png"], "l.csv", 'a.png,3,"' + "x\n" * 200_000, "quote left open", id="open quote"),
    ],
)
def test_labels_that_could_be_wrong_are_refused(tmp_path, names, file, content, message):
    with pytest.raises(UsageError, match=message):
        labelled(tmp_path, names, content, file)


def test_arrays_take_labels_from_a_wide_table_or_by_file_name(tmp_path):
    np.save(tmp_path / "all.npy", ROWS)
    (tmp_path / "l.csv").write_text('text,label\n"good, really",1\nbad,0\nsee example.org,2\n')
    assert classes(read(tmp_path / "all.npy", VECTOR, labels=tmp_path / "l.csv")) == [1, 0, 2]
    (tmp_path / "each").mkdir()
    for name in ("s10", "s2"):
        np.save(tmp_path / "each" / f"{name}.npy", ROWS[:1])
    (tmp_path / "l.csv").write_text("s2.npy,15\ns10.npy,3\n")
    assert classes(read(tmp_path / "each", VECTOR, labels=tmp_path / "l.csv")) == [3, 15]


@pytest.mark.parametrize(("labels", "kind"), [([2.0, 0.0, 1.0], "i"), ([2.0, 0.5, 1.0], "f")])
@pytest.mark.parametrize("file", [None, "labels.npy"])
def test_whole_floats_are_class_numbers(tmp_path, file, labels, kind):
    np.savez(tmp_path / "d.npz", x=ROWS, labels=labels)
    np.save(tmp_path / "labels.npy", labels)
    samples = read(tmp_path / "d.npz", VECTOR, labels=file and tmp_path / file)
    assert classes(samples) == labels and {sample.label.dtype.kind for sample in samples} == {kind}


def coco(images=({"id": 1, "file_name": "a.png", "width": 24, "height": 16},), **annotation):
    annotations = [{"image_id": 1, "category_id": 10, "bbox": [1, 2, 4, 8]} | annotation]
    return json.dumps({"images": images, "annotations": annotations, "categories": [{"id": "10"}, {"id": "2"}]})


def test_coco_numbers_may_be_quoted(tmp_path):
    content = coco(image_id="1", bbox=["1", "2", "4", "8"], iscrowd="0")
    (boxes,) = labelled(tmp_path, ["a.png"], content, "coco.json")[0].boxes
    assert (boxes.corners.tolist(), boxes.classes.tolist(), boxes.scores.tolist()) == ([[1, 2, 5, 10]], [1], [1])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (coco(bbox=[np.nan, 2, 4, 8]), r"annotations\.0\.bbox\.0: .*finite"),
        (coco(category_id=5), "category 5"),
        (coco([{"id": 1, "file_name": "a.png"}, {"id": 1, "file_name": "b.png"}]), "the id 1 to 2 images"),
        (coco([{"id": 1, "file_name": "a.png", "width": 16, "height": 24}]), r"\(24, 16\) pixels .* \(16, 24\)"),
    ],
    ids=["nan", "unknown category", "shared id", "other size"],
)
def test_coco_that_would_misplace_boxes_is_refused(tmp_path, content, message):
    with pytest.raises(UsageError, match=message):
        labelled(tmp_path, ["a.png"], content, "coco.json")


def test_stray_copies_are_neither_images_nor_masks(tmp_path):
    write_images(tmp_path, ["images/a.png", "images/@eaDir/a.png/thumb.jpg", "masks/.ipynb_checkpoints/a.png"])
    Image.fromarray(PIXELS[..., 0] % 5).save(tmp_path / "masks" / "a.PNG")
    (sample,) = read(tmp_path / "images", IMAGE, labels=tmp_path / "masks")
    np.testing.assert_array_equal(sample.label[0], PIXELS[..., 0] % 5)


def test_grey_images_in_class_folders_are_not_their_own_masks(tmp_path):
    (tmp_path / "7").mkdir()
    Image.fromarray(PIXELS[..., 0]).save(tmp_path / "7" / "a.png")
    with pytest.raises(UsageError, match="Folder names"):
        read(tmp_path, IMAGE, labels=tmp_path)


def test_a_linked_folder_and_unread_types_are_named(tmp_path):
    write_images(tmp_path, ["data/cat/a.png", "dog/b.png"])
    (tmp_path / "data" / "dog").symlink_to(tmp_path / "dog")
    with pytest.raises(UsageError, match="dog is a link to a folder outside"):
        read(tmp_path / "data", IMAGE)
    (tmp_path / "dog" / "b.png").rename(tmp_path / "dog" / "b.HEIC")
    with pytest.raises(UsageError, match=r"only \.heic files"):
        read(tmp_path / "dog", IMAGE)


@pytest.mark.parametrize(
    ("stored", "seen"),
    [(PIXELS[..., 0], GREY), (PIXELS[..., 0] * np.uint16(257), GREY), (np.insert(PIXELS, 3, 255, -1), PIXELS)],
    ids=["grey", "16-bit", "rgba"],
)
def test_a_tiff_on_its_side_is_turned_upright(tmp_path, stored, seen):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(stored).copy()).save(tmp_path / "scan.TIF", exif=exif)
    np.testing.assert_allclose(shown(read(tmp_path, IMAGE)[0]), seen, atol=1e-3)


def test_a_32_bit_tiff_is_not_read_as_a_dark_picture(tmp_path):
    Image.fromarray(PIXELS[..., 0].astype(np.int32)).save(tmp_path / "scan.tif")
    with pytest.raises(UsageError, match="white is not known"):
        read(tmp_path, IMAGE)


def test_the_clear_shade_of_a_16_bit_image_is_white(tmp_path):
    clear = int(PIXELS[0, 0, 0])
    Image.fromarray(PIXELS[..., 0] * np.uint16(257)).save(tmp_path / "a.png", transparency=clear * 257)
    np.testing.assert_allclose(shown(read(tmp_path, IMAGE)[0]), np.where(clear == GREY, 255, GREY), atol=1e-3)


def parquet(folder, info=IMAGE, **columns):
    write_table(pyarrow.table(columns), folder / "mes données.PARQUET")
    return read(folder / "mes données.PARQUET", info)


def stored(pixels):
    Image.fromarray(pixels).save(stream := io.BytesIO(), "PNG")
    return {"bytes": stream.getvalue(), "path": None}


@pytest.mark.parametrize("labels", [{"label": [3]}, {"Label": [3.0]}, {"labels": ["3"]}])
def test_parquet_images_may_be_in_a_column_named_after_the_input(tmp_path, labels):
    (sample,) = parquet(tmp_path, checksum=[b"0123"], image=[stored(PIXELS)], **labels)
    np.testing.assert_allclose(shown(sample), PIXELS, atol=1e-3)
    assert sample.label.tolist() == [3]


def test_a_missing_parquet_image_is_not_replaced_by_its_mask(tmp_path):
    with pytest.raises(UsageError, match=r"Row 2 of .* no image in the column 'photo'"):
        parquet(tmp_path, photo=[stored(PIXELS), None], mask=[stored(GREY)] * 2)


def test_a_parquet_input_may_have_any_name(tmp_path):
    samples = parquet(tmp_path, TensorInfo("file", "float32", [1, 4]), file=ROWS.tolist())
    np.testing.assert_array_equal(np.concatenate([sample.feed["file"] for sample in samples]), ROWS)
