"""Cutting a model at named tensors, which become its inputs or outputs."""

from collections.abc import Callable, Iterable, Mapping, MutableSequence, Sequence
from dataclasses import replace
from typing import TypeVar

import onnx
from onnx import helper

from runner.errors import UsageError
from runner.options import Cut, Shapes
from runner.sources.model import EditableModel, nearest, respell
from runner.validate.onnx_graph import used_names

T = TypeVar("T")
InputShapes = Mapping[str, Sequence[int | str]]


def cut_model(model: EditableModel, cut: Cut) -> str:
    """Keep what the outputs need, and say what is left. The model's own inputs stay for as long as they are used."""
    graph = model.proto.graph
    producers = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    constants = {tensor.name for tensor in graph.initializer}
    starts = _find(cut.inputs, [*(info.name for info in model.inputs), *producers])
    ends = _find(cut.outputs, list(producers)) or [info.name for info in graph.output]

    needed, kept, pending = set(starts), set(), list(ends)
    reached = set(ends)
    while pending:
        name = pending.pop()
        reached.add(name)
        if name not in needed and name in producers and producers[name] not in kept:
            kept.add(producers[name])
            pending += used_names(graph.node[producers[name]])
    if unused := [name for name in starts if name not in reached]:
        raise UsageError(f"Cannot cut at {unused[0]!r}: the outputs do not depend on it.")

    model.work_out(starts)
    inputs = [_new_input(model, name) for name in starts]
    inputs += [info for info in graph.input if info.name in reached - needed]
    outputs = [onnx.ValueInfoProto(name=name, type=model.types.get(name)) for name in ends]
    for node in (graph.node[index] for index in kept):
        # A node that is kept for its other outputs must not define a new input again.
        node.output[:] = [f"{name}/before_cut" if name in needed else name for name in node.output]
    _keep(graph.node, lambda index, _: index in kept)
    _keep(graph.initializer, lambda _, tensor: tensor.name in reached)
    _keep(graph.value_info, lambda _, info: info.name in reached and info.name not in needed)
    for field, infos in ((graph.input, inputs), (graph.output, outputs)):
        del field[:]
        field.extend(infos)
    names = (", ".join(repr(info.name) for info in infos if info.name not in constants) for infos in (inputs, outputs))
    return "The model was cut to run from {} to {}.".format(*names)


def still_needed(shapes: Shapes, before: InputShapes, after: InputShapes) -> Shapes:
    """Without what only describes inputs that are gone: that has done its work, in sizing the new ones."""
    gone = before.keys() - after.keys()
    unused = {size for name in gone for size in before[name]} - {size for shape in after.values() for size in shape}
    return replace(
        shapes,
        inputs={name: shape for name, shape in shapes.inputs.items() if name not in gone},
        dimensions={name: known for name, known in shapes.dimensions.items() if name not in unused},
    )


def _find(written: Iterable[str], names: Sequence[str]) -> list[str]:
    found = []
    for name in written:
        if (meant := respell(name, names)) is None:
            raise UsageError(f"Cannot cut at {name!r}: the model computes no such tensor. {nearest(name, names)}")
        found.append(meant)
    return list(dict.fromkeys(found))


def _new_input(model: EditableModel, name: str) -> onnx.ValueInfoProto:
    if model.dtype(name) is None:
        raise UsageError(f"Cannot cut at {name!r}: its type is not known. Cut at a tensor before or after it.")
    if name in model.input_shapes:
        return helper.make_tensor_value_info(name, model.types[name].tensor_type.elem_type, model.input_shapes[name])
    if model.shape(name) is None:
        raise UsageError(f"Cannot cut at {name!r}: its shape is not known. Give it one, as for any input.")
    return helper.make_value_info(name, model.types[name])


def _keep(items: MutableSequence[T], is_kept: Callable[[int, T], bool]) -> None:
    """Deleting in place spares a copy of the weights."""
    for index in reversed(range(len(items))):
        if not is_kept(index, items[index]):
            del items[index]
