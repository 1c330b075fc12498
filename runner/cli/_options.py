"""The flags that describe a model's inputs, shared by the commands that run or convert one."""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from runner.options import ConvertOptions, Data, Dimension, InputValues, Resize, Shapes, Validation
from runner.shape_text import parse_shape

F = TypeVar("F", bound=Callable[..., Any])
Flags = dict[str, Any]


class Parsed(click.ParamType):  # type: ignore[type-arg]  # Generic only in the newest click.
    """A flag's text, read by a function that raises ValueError. `name` shows the expected form."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self.parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return self.parse(value) if isinstance(value, str) else value
        except (ValueError, TypeError, RecursionError):
            self.fail(f"{value!r} is not of the form {self.name}.", param, ctx)


def items(text: str) -> list[str]:
    return [item for item in re.split(r"[,\s]+", text.strip().strip("[]()")) if item]


def numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, items(text)))


def natural(text: str) -> int:
    if (number := int(text)) < 0:
        raise ValueError(text)
    return number


def positive(text: str) -> int:
    if not (number := natural(text)):
        raise ValueError(text)
    return number


def parse_image_size(text: str) -> tuple[int, int]:
    sizes = [positive(str(size)) for size in parse_shape(text)]
    height, width = sizes * 2 if len(sizes) == 1 else sizes
    return height, width


def parse_range(text: str) -> tuple[float, float]:
    low, high = numbers(text)
    return low, high


def parse_value(text: str) -> object:
    return json.loads(f"[{text}]" if "," in text and "[" not in text else text.lower())


def parse_signature(text: str) -> tuple[str, dict[str, int]]:
    name, sizes = text.split(":", 1)
    return name, {key: natural(size) for key, size in (item.rsplit("=", 1) for item in items(sizes))}


def named(form: str, parse: Callable[[str], object]) -> Parsed:
    def parse_pair(text: str) -> tuple[str, object]:
        name, value = text.rsplit("=", 1)
        return name.strip(), parse(value)

    return Parsed(f"NAME={form}", parse_pair)


def flags(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def repeated(flag: str, kind: Parsed, description: str) -> Callable[[Any], Any]:
    return click.option(flag, type=kind, multiple=True, metavar=kind.name, help=description)


model_argument = click.argument("model", type=click.Path(path_type=Path))
output_flag = click.option(
    "-o",
    "--output",
    "--out",
    "out",
    type=click.Path(path_type=Path),
    default=".",
    help="The output folder.  [default: .]",
)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")

shape_flags = flags(
    repeated("--shape", named("SIZES", parse_shape), "An input's shape, such as x=1,3,height,width."),
    repeated(
        "--dimension",
        named("SIZE[,SIZE...]", lambda text: list(map(natural, items(text)))),
        "Fix a named size, or with several sizes, leave it open and validate at each.",
    ),
    repeated("--multiple-of", named("STEP", positive), "A named size is always a multiple of this."),
    repeated("--minimum", named("SIZE", natural), "The smallest that a named size can be; 0 allows empty inputs."),
    repeated("--maximum", named("SIZE", positive), "The largest that a named size can be."),
)

data_flags = flags(
    click.option("--data", type=click.Path(path_type=Path), help="Real inputs: .npz, .npy or a folder of images."),
    repeated("--range", named("LOW,HIGH", parse_range), "The range of a generated input."),
    repeated("--value", named("VALUE", parse_value), "A fixed value for an input, such as sr=16000."),
    click.option("--seed", type=click.IntRange(0), default=0, help="The seed of generated inputs."),
    click.option("--data-input", metavar="NAME", help="The input that images or a .npy file feed."),
    click.option("--resize", type=click.Choice(get_args(Resize)), default="crop", help="How images are fitted."),
    click.option("--image-size", type=Parsed("HEIGHT,WIDTH", parse_image_size), help="Where the model leaves it open."),
    click.option("--mean", type=Parsed("R,G,B", numbers), default="0", help="Subtracted from pixels of 0 to 1."),
    click.option("--std", type=Parsed("R,G,B", numbers), default="1", help="Divides pixels, after the mean."),
    click.option("--bgr", is_flag=True, help="Feed images with blue first."),
)


def shapes_from(given: Flags) -> Shapes:
    facts: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for name, sizes in dict(given["dimension"]).items():
        facts[name] = {"size": sizes[0]} if len(sizes) == 1 else {"samples": sizes}
    for key in ("multiple_of", "minimum", "maximum"):
        for name, number in given[key]:
            facts[name][key] = number
    dimensions = {name: Dimension(**known) for name, known in facts.items()}
    return Shapes(dict(given["shape"]), dimensions, dict(given.get("signature", ())))


def data_from(path: Path | None, given: Flags, labels: Path | None = None, limit: int | None = None) -> Data | None:
    """The samples at `path`, prepared as the image flags say."""
    order: Any = "bgr" if given["bgr"] else "rgb"
    preparation = given["data_input"], given["resize"], given["image_size"], given["mean"], given["std"], order
    return Data(path, *preparation, labels, limit) if path else None


def options_from(given: Flags) -> ConvertOptions:
    """What `shape_flags` and `data_flags` say."""
    ranges, values = dict(given["range"]), dict(given["value"])
    data = data_from(given["data"], given, given.get("labels"), given.get("samples"))
    return ConvertOptions(
        shapes=shapes_from(given),
        inputs={name: InputValues(ranges.get(name), values.get(name)) for name in ranges | values},
        validation=Validation(data=data, seed=given["seed"], samples=given.get("samples") or Validation.samples),
    )
