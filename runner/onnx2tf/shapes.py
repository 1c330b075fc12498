"""onnx2tf's shape flags and value hints, as options."""

import re
from collections.abc import Sequence

from runner.compiler.frontend.messages import declared_shape
from runner.errors import UsageError
from runner.onnx2tf.request import Request
from runner.options import Dimension, InputValues, Shapes
from runner.sources.model import EditableModel, nearest, respell


def named_shapes(items: Sequence[str], names: Sequence[str], flag: str) -> dict[str, list[int]]:
    """From items such as `images:1,3,224,224`."""
    shapes = {}
    for item in items:
        written, _, sizes = item.rpartition(":")
        if not re.fullmatch(r"\s*[1-9]\d*\s*(,\s*[1-9]\d*\s*)*", sizes, re.ASCII):
            raise UsageError(f"{flag} takes NAME:SIZE,SIZE,..., such as images:1,3,224,224, not {item!r}.")
        # With one input, onnx2tf lets the name be left out.
        name = names[0] if not written and len(names) == 1 else input_named(written, names, flag)
        shapes[name] = [int(size) for size in sizes.split(",")]
    return shapes


def input_named(written: str, names: Sequence[str], flag: str) -> str:
    if (name := respell(written.strip(), names)) is None:
        raise UsageError(f"{flag} names {written!r}, but the model has no such input. {nearest(written, names)}")
    return name


def requested_shapes(model: EditableModel, request: Request) -> Shapes:
    """`-ois` fixes sizes, and so does `-b` where they are open; `-sh` only says which to validate at."""
    names = [info.name for info in model.inputs]
    fixed = named_shapes(request["overwrite_input_shape"], names, "-ois")
    hints = named_shapes(request["shape_hints"], names, "-sh")
    inputs: dict[str, Sequence[int | str]] = dict(fixed)
    dimensions: dict[str, Dimension] = {}
    for info in model.inputs:
        sizes = declared_shape(info) or []
        if info.name in fixed or not any(isinstance(size, str) for size in sizes):
            continue
        if request["batch_size"] and isinstance(sizes[0], str):
            sizes[0] = int(request["batch_size"])
            inputs[info.name] = sizes
        if info.name in hints:
            if len(hints[info.name]) != len(sizes):
                raise UsageError(f"-sh gives {info.name!r} {len(hints[info.name])} sizes, but it has {len(sizes)}.")
            inputs[info.name] = sizes
            pairs = zip(sizes, hints[info.name], strict=True)
            dimensions |= {size: Dimension(samples=[hint]) for size, hint in pairs if isinstance(size, str)}
    return Shapes(inputs, dimensions)


def requested_values(model: EditableModel, request: Request) -> dict[str, InputValues]:
    """What validation's generated inputs hold, from `-coton` and from `-vh` items such as `rate:16000` or `*:1`."""
    names = [info.name for info in model.inputs]
    values = {}
    if request["check_onnx_tf_outputs_sample_data_normalization"] == "denorm":
        floats = (name for name in names if getattr(model.dtype(name), "kind", "") == "f")
        values = dict.fromkeys(floats, InputValues(range=(0, 255)))
    for item in sorted(request["value_hints"], key=lambda item: not item.startswith("*:")):
        written, _, number = item.rpartition(":")
        try:
            hint = InputValues(value=float(number))
        except ValueError:
            raise UsageError(f"-vh takes NAME:NUMBER, not {item!r}.") from None
        values |= dict.fromkeys(names if written == "*" else [input_named(written, names, "-vh")], hint)
    return values
