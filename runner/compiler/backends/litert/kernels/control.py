"""Branches and loops, as subgraphs."""

from __future__ import annotations

from collections.abc import Sequence

from runner.compiler.backends.litert.emitter import Emitter, emits
from runner.compiler.backends.litert.model import Tensor
from runner.compiler.ir import BOOL, INT32, Graph, Node, Type, ops, sizes


def _pass_sizes(e: Emitter, inners: Sequence[Emitter]) -> list[Tensor]:
    """Give the subgraphs an input for each size that one of them borrows. Returns the operands for those inputs."""
    symbols = list(dict.fromkeys(symbol for inner in inners for symbol in inner.sizes.borrowed))
    for inner in inners:
        inner.subgraph.inputs += [inner.sizes.borrowed.get(symbol) or Tensor("", INT32, (1,)) for symbol in symbols]
    return [e.sizes.size(symbol.size) for symbol in symbols]


def _defer_preparation(inner: Emitter) -> None:
    """LiteRT prepares a branch even if it is not taken, and the sizes at hand may suit only the other one.

    It stops preparing at the first tensor whose shape it cannot foresee, so every open input passes through one.
    """
    for value in inner.graph.inputs:
        if not sizes.is_static(value.shape) and inner.graph.uses[value]:
            shape = inner.sizes.vector(value.shape)
            opaque = inner.compute("MAXIMUM", [shape, shape], Type(INT32, shape.shape))
            tensor = inner.tensor(value)
            inner.tensors[value] = tensor.twin()
            inner.add("RESHAPE", [tensor, opaque], [inner.tensors[value]])


@emits(ops.cond)
def cond(e: Emitter, node: Node) -> None:
    branches = []
    for graph in node.subgraphs.values():
        branches.append(inner := e.inner(graph))
        _defer_preparation(inner)
        inner.subgraph.outputs = inner.distinct(inner.run())
    operands = [*map(e.tensor, node.inputs), *_pass_sizes(e, branches)]
    e.add("IF", operands, node.outputs, then_subgraph_index=branches[0].index, else_subgraph_index=branches[1].index)


@emits(ops.loop)
def loop(e: Emitter, node: Node) -> None:
    body = e.inner(node.attrs["body"])
    changing = body.distinct(body.run())
    operands = [*map(e.tensor, node.inputs), *_pass_sizes(e, [body])]
    body.subgraph.inputs.insert(0, Tensor("", BOOL, ()))
    body.subgraph.outputs = changing + body.subgraph.inputs[len(changing) :]
    if node.defines:
        # LiteRT takes a first axis that grows from 0 to 1 for a fixed one. One tensor that plainly grows prevents that.
        operands.append(e.integers((0, 0)))
        body.subgraph.inputs.append(operands[-1].twin())
        body.subgraph.outputs.append(body.copy(body.integers((0, 0, 0))))
    test = e.inner(Graph([], [], []))
    test.subgraph.inputs = list(map(Tensor.twin, body.subgraph.inputs))
    test.subgraph.outputs = [test.copy(test.subgraph.inputs[0])]
    results = [operands[0].twin(), *map(e.result, node.outputs), *map(Tensor.twin, operands[len(changing) :])]
    e.add("WHILE", operands, results, cond_subgraph_index=test.index, body_subgraph_index=body.index)
