"""Boxes from COCO annotations."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from runner.errors import UsageError
from runner.validate.data.sample import Boxes

# Some exporters quote their numbers, and "10" must still come after "2".
Id = Annotated[int | str, Field(union_mode="left_to_right")]


@dataclass(frozen=True)
class _Image:
    id: Id
    file_name: str | int
    width: FiniteFloat | None = None
    height: FiniteFloat | None = None


@dataclass(frozen=True)
class _Annotation:
    image_id: Id
    category_id: Id
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    iscrowd: bool | None = None


@dataclass(frozen=True)
class _Category:
    id: Id


@dataclass(frozen=True)
class _Coco:
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


@dataclass(frozen=True)
class ImageBoxes:
    boxes: Boxes
    drawn_on: tuple[int, int] | None
    """The width and height of the image that was annotated, if the file gives them."""


def coco_boxes(path: Path, content: dict[str, Any]) -> Iterator[tuple[str, ImageBoxes]]:
    """Classes are numbered from 0 in the order of the categories' ids."""
    try:
        coco = TypeAdapter(_Coco).validate_python(content)
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{path} is not valid COCO at {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
    for key, count in Counter(image.id for image in coco.images).items():
        if count > 1:
            raise UsageError(f"{path} gives the id {key} to {count} images, so their boxes cannot be told apart.")
    ids = sorted({category.id for category in coco.categories}, key=lambda key: (isinstance(key, str), key))
    classes = {key: index for index, key in enumerate(ids)}
    objects = defaultdict(list)
    for annotation in coco.annotations:
        if annotation.category_id not in classes:
            raise UsageError(f"{path} has a box of category {annotation.category_id}, which is not in its categories.")
        left, top, width, height = annotation.bbox
        row = [left, top, left + width, top + height, classes[annotation.category_id], not annotation.iscrowd]
        objects[annotation.image_id].append(row)
    for image in coco.images:
        table = np.array(objects[image.id], np.float64).reshape(-1, 6)
        size = (round(image.width), round(image.height)) if image.width and image.height else None
        yield str(image.file_name), ImageBoxes(Boxes(table[:, :4], table[:, 4].astype(np.int64), table[:, 5]), size)
