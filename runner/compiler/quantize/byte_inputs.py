"""Lets an input of bytes, such as a picture's pixels, reach integer kernels without passing through floats."""

from __future__ import annotations

from runner.compiler.backends.litert.integer.fusion import without_unused
from runner.compiler.backends.litert.integer.storage import Scales
from runner.compiler.backends.litert.model import Operator, Subgraph, Tensor


def requantize_bytes(subgraph: Subgraph) -> None:
    """Bytes are steps of scale 1 already, so a QUANTIZE can read them in place of their cast."""
    for x in subgraph.inputs:
        if x.dtype.name not in ("uint8", "int8") or x.quantization is not None:
            continue
        moved, readers = [x], _value_readers(subgraph, x)
        while len(readers) == 1 and readers[0].code in ("TRANSPOSE", "RESHAPE"):
            moved.append(readers[0].outputs[0])
            readers = _value_readers(subgraph, moved[-1])
        if [op.code for op in readers] != ["CAST"] or readers[0].outputs[0].dtype.kind != "f":
            continue
        for tensor in moved:
            tensor.quantization = Scales(1, 0)
        for op in subgraph.operators:
            if op.code in ("QUANTIZE", "SHAPE") and op.inputs[0] is readers[0].outputs[0]:
                op.inputs = [moved[-1]]
    subgraph.operators = without_unused(subgraph.operators, subgraph.outputs)


def _value_readers(subgraph: Subgraph, tensor: Tensor) -> list[Operator]:
    return [op for op in subgraph.readers(tensor) if op.code != "SHAPE"]
