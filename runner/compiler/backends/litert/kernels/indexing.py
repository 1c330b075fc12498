"""Selection by value, and sizes as tensors."""

from __future__ import annotations

import numpy as np

from runner.compiler.backends.litert.emitter import Emitter, emits
from runner.compiler.backends.litert.model import Tensor
from runner.compiler.ir import FLOAT, INT32, Node, Type, Value, ops, sizes


def _finish(e: Emitter, tensor: Tensor, result: Value) -> None:
    """Make a tensor the result, through a cast if its type differs."""
    same = tensor.dtype == result.dtype
    e.tensors[result] = tensor if same else e.compute("CAST", [tensor], result.type)


@emits(ops.from_sizes)
def from_sizes(e: Emitter, node: Node) -> None:
    items, result = node.attrs["items"], node.output
    scale = int(np.lcm.reduce([sizes.denominator(item) for item in items]))
    numerators = [sizes.floor(item * scale) for item in items]
    if any(map(e.sizes.may_overflow, numerators)):
        e.reshape(e.sizes.large(items, result.dtype), result)
        return
    whole = e.sizes.vector(numerators)
    if result.rank != 1:
        whole = e.compute("RESHAPE", [whole, e.integers(result.shape)], Type(INT32, result.shape))
    _finish(e, whole, result)
    if scale > 1:
        e.add("DIV", [result, e.constant(np.array(scale, FLOAT))], [result])


@emits(ops.to_size)
def to_size(e: Emitter, node: Node) -> None:
    e.tensors[node.output] = x = e.tensor(node.inputs[0])
    narrow = e.compute("CAST", [x], Type(INT32, ()))
    e.sizes.computed[node.defines[0].size] = e.compute("RESHAPE", [narrow, e.integers((1,))], Type(INT32, (1,)))


@emits(ops.iota)
def iota(e: Emitter, node: Node) -> None:
    bounds = [e.integers(0), e.sizes.scalar(node.attrs["length"]), e.integers(1)]
    _finish(e, e.compute("RANGE", bounds, Type(INT32, node.output.shape)), node.output)


@emits(ops.gather)
def gather(e: Emitter, node: Node) -> None:
    e.add("GATHER", node.inputs, node.outputs, axis=node.attrs["axis"])


@emits(ops.nonzero)
def nonzero(e: Emitter, node: Node) -> None:
    e.add("WHERE", node.inputs, node.outputs)


@emits(ops.top_k)
def top_k(e: Emitter, node: Node) -> None:
    values, indices = node.outputs
    narrow = Tensor(e.name, INT32, indices.shape)
    e.add("TOPK_V2", [*node.inputs, e.sizes.scalar(node.attrs["k"])], [values, narrow])
    _finish(e, narrow, indices)


@emits(ops.non_max_suppression)
def non_max_suppression(e: Emitter, node: Node) -> None:
    boxes, scores, overlap, least = node.inputs
    most = sizes.minimum(node.attrs["most"], scores.shape[0])
    padded, count = Tensor(e.name, INT32, (most,)), Tensor(e.name, INT32, ())
    e.add("NON_MAX_SUPPRESSION_V4", [boxes, scores, e.sizes.scalar(most), overlap, least], [padded, count])
    length = e.compute("RESHAPE", [count, e.integers((1,))], Type(INT32, (1,)))
    _finish(e, e.compute("SLICE", [padded, e.integers((0,)), length], Type(INT32, node.output.shape)), node.output)
