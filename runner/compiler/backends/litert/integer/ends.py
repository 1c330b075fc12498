"""Integer inputs and outputs."""

from __future__ import annotations

from runner.compiler.backends.litert.integer.fusion import as_unsigned, on_grid_of, without_unused
from runner.compiler.backends.litert.model import Operator, Subgraph
from runner.compiler.ir import FLOAT


def take_integers(subgraph: Subgraph, unsigned: bool) -> None:
    """Drop the QUANTIZE after each float input."""
    for place, x in enumerate(subgraph.inputs):
        readers = subgraph.readers(x)
        rounding = next((op for op in readers if op.code == "QUANTIZE"), None)
        if x.dtype != FLOAT or rounding is None:
            continue
        (steps,) = rounding.outputs
        subgraph.inputs[place] = given = as_unsigned(steps) if unsigned else steps
        given.name = x.name
        for op in (op for op in readers if op.code == "SHAPE"):
            op.inputs = [steps]
        others = [Operator("DEQUANTIZE", [steps], [x], {}, 2)] * (len(subgraph.readers(x)) > 1)
        signed = [Operator("QUANTIZE", [given], [steps], {})] * unsigned
        subgraph.operators = [*signed, *others, *(op for op in subgraph.operators if op is not rounding)]


def give_integers(subgraph: Subgraph, unsigned: bool) -> None:
    """Drop the DEQUANTIZE before each float output."""
    makers = {op.outputs[0]: op.inputs[0] for op in subgraph.operators if op.code == "DEQUANTIZE"}
    for place, y in enumerate(subgraph.outputs):
        if (steps := makers.get(y)) is None or steps.quantization is None:
            continue
        given = steps
        if unsigned or steps in subgraph.inputs + subgraph.outputs:
            given = as_unsigned(steps) if unsigned else on_grid_of(steps, y)
            subgraph.operators.append(Operator("QUANTIZE", [steps], [given], {}))
        subgraph.outputs[place], given.name = given, y.name
    subgraph.operators = without_unused(subgraph.operators, subgraph.outputs)
