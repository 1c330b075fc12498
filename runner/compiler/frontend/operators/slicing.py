"""Operators that cut parts from axes, or add borders to them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from runner.compiler.frontend.lowering import Context
from runner.compiler.frontend.operands import Vector, dims, elements, has_known_sign, integers
from runner.compiler.frontend.registry import lowers
from runner.compiler.ir import INT64, Dim, GraphError, Value, ops, sizes


@lowers("Split")
def split(
    x: Value, split: Vector | None = None, *, node: Context, axis: int = 0, num_outputs: int = 0
) -> tuple[Value, ...]:
    length, count = x.shape[x.axis(axis)], len(node.outputs)
    if split is None or not (lengths := dims(split, "split")):
        each = sizes.ceil_div(length, count)
        lengths = [each] * (count - 1) + [length - each * (count - 1) if num_outputs else each]
    x.builder.unify(sum(lengths), length)
    return tuple(ops.split(x, lengths, axis))


@lowers("Slice")
def slice_(x: Value, starts: Vector, ends: Vector, axes: Vector | None = None, steps: Value | None = None) -> Value:
    # Bounds that were themselves sliced out at run time have an open length, which the other operands settle.
    counts = (item.size for item in (axes, steps, starts, ends) if isinstance(item, Value))
    count = next((n for n in counts if isinstance(n, int) and n), -1)
    firsts, lasts = (
        _bounds(ops.reshape(item, [count]) if isinstance(item, Value) else item) for item in (starts, ends)
    )
    strides = integers(steps, "steps") or (1,) * len(firsts)
    begin: list[Dim] = [0] * x.rank
    shape, step = list(x.shape), [1] * x.rank
    for axis, first, last, stride in zip(integers(axes) or range(len(firsts)), firsts, lasts, strides, strict=True):
        length = x.shape[x.axis(axis)]
        step[axis] = stride = max(min(stride, sizes.LARGEST), -sizes.LARGEST)
        first, last = _signed(first, length, stride, x), _signed(last, length, stride, x)
        if stride < 0:
            # Unlike Python, ONNX moves a start that lies before the axis onto its first element.
            first = first if sizes.at_most(0, first) else sizes.maximum(first + length, 0)
            last = None if last in (sizes.LARGEST, 2**63 - 1) else last
        begin[axis], shape[axis] = ops.slice_range(length, first, last, stride)
    return ops.strided_slice(x, begin, shape, step)


def _bounds(vector: Vector) -> list[Any]:
    if isinstance(vector, Value) and vector.content is None:
        return [item if item.content is None else item.content.item() for item in elements(vector, "bounds")]
    return dims(vector, "bounds")


def _signed(bound: Dim | Value, length: Dim, step: int, x: Value) -> Any:
    """The same bound of a slice, as a size whose sign is known."""
    if not isinstance(bound, Value) and has_known_sign(bound):
        return bound
    value = ops.cast(bound, INT64) if isinstance(bound, Value) else x.builder.sizes(bound)
    place = ops.minimum(ops.select(value < 0, value + length, value), length)
    hint = sizes.with_hints((length,))[0]
    if step > 0:
        return ops.to_size(ops.maximum(place, 0), hint=min(hint, 1))
    return -1 - ops.to_size(length - ops.minimum(ops.maximum(place + 1, 0), length), hint=0)


@lowers("Pad")
def pad(
    x: Value, pads: Vector, value: Value | float | None = None, axes: Value | None = None, *, mode: Any = "constant"
) -> Value:
    if mode not in ("constant", "reflect", "edge", "wrap"):
        raise GraphError(f"'{mode}' is not a mode of padding")
    amounts = dims(pads, "pads", -sizes.LARGEST)
    chosen = integers(axes) or range(x.rank)
    grown: list[tuple[Dim, Dim]] = [(0, 0)] * x.rank
    cuts = []
    for axis, low, high in zip(chosen, amounts[: len(chosen)], amounts[len(chosen) :], strict=True):
        grown[axis] = sizes.maximum(low, 0), sizes.maximum(high, 0)
        cuts.append((axis, grown[axis][0] - low, grown[axis][1] - high))

    def cropped(y: Value) -> Value:
        for axis, low, high in cuts:
            y = ops.narrow(y, axis, low, y.shape[axis] - low - high)
        return y

    if mode != "constant":
        return ops.pad(cropped(x), grown, mode)
    fill = (value.scalar if value.size != 0 else 0) if isinstance(value, Value) else value or 0
    if fill is not None:
        return cropped(ops.pad(x, grown, value=fill))
    assert isinstance(value, Value)
    for axis, pair in enumerate(grown):
        before, after = (ops.broadcast(ops.reshape(value, ()), ops.replaced(x.shape, axis, n)) for n in pair)
        x = ops.concat([before, x, after], axis)
    return cropped(x)


@lowers("CenterCropPad")
def center_crop_pad(x: Value, shape: Value, *, axes: Sequence[int] = ()) -> Value:
    for axis, target in zip(axes or range(x.rank), dims(shape, "shape"), strict=True):
        kept = sizes.minimum(x.shape[axis], target)
        x = ops.narrow(x, axis, (x.shape[axis] - kept) // 2, kept)
        before = (target - kept) // 2
        x = ops.pad_axis(x, axis, before, target - kept - before)
    return x
