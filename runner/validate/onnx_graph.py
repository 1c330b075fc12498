"""Reading the source's graph, for the slower questions that only a doubtful or failed check raises."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import onnx

from runner.compiler.frontend.messages import names_read
from runner.compiler.frontend.source import data_file, data_locations
from runner.errors import SourceError

SHAPE_ONLY = {"Shape", "Size", "EyeLike"}


def read_graph(source: Path | bytes) -> onnx.ModelProto:
    """The model without its external data."""
    return onnx.load_model_from_string(source.read_bytes() if isinstance(source, Path) else source)


def check_data_files(part: onnx.ModelProto | onnx.TensorProto, path: Path) -> None:
    """onnx's own check lets `.git` through."""
    for location in set(data_locations(part)):
        data_file(path, os.fsdecode(location))


def load_weights(model: onnx.ModelProto, path: Path) -> None:
    """Bring in the external data of `model`, which was read from `path`."""
    try:
        check_data_files(model, path)
        onnx.load_external_data_for_model(model, str(path.parent))
    except (ValueError, OSError, onnx.checker.ValidationError) as error:
        raise SourceError(f"The model's external data cannot be read: {error}") from error


def used_names(node: onnx.NodeProto) -> list[str]:
    """The tensors that a node reads, each once."""
    return list(filter(None, dict.fromkeys(names_read(node))))


def dependent_names(graph: onnx.GraphProto, inputs: set[str]) -> set[str]:
    """The tensors that can change with the values of `inputs`."""
    reached = set(inputs)
    for node in graph.node:
        if node.op_type not in SHAPE_ONLY and not reached.isdisjoint(used_names(node)):
            reached.update(node.output)
    return reached


def ancestors(graph: onnx.GraphProto, names: Iterable[str]) -> set[int]:
    """The positions of the nodes that these tensors are computed by."""
    needed, positions = set(names), set()
    for position in reversed(range(len(graph.node))):
        if not needed.isdisjoint((node := graph.node[position]).output):
            positions.add(position)
            needed.update(used_names(node))
    return positions


def exposing(model: onnx.ModelProto, names: Sequence[str]) -> bytes:
    """The model with these tensors as its outputs, and only the nodes that they need."""
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    graph, needed = exposed.graph, ancestors(model.graph, names)
    for field in ("node", "output", "value_info"):
        graph.ClearField(field)
    graph.node.extend(model.graph.node[position] for position in sorted(needed))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return bytes(exposed.SerializeToString())
