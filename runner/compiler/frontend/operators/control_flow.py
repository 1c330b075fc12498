"""If, Loop and Scan."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from runner.compiler.frontend import containers
from runner.compiler.frontend.branching import Choice
from runner.compiler.frontend.containers import Listed, TensorSequence
from runner.compiler.frontend.lowering import Context, Subgraph
from runner.compiler.frontend.ordering import subgraphs
from runner.compiler.frontend.proto import GraphProto
from runner.compiler.frontend.registry import lowers
from runner.compiler.ir import BOOL, INT64, Builder, Dim, GraphError, Value, ops, sizes
from runner.errors import ModelError, UnsupportedError

_MOST_UNROLLED = 1024
"""How many trips are written out when a loop cannot stay one."""
_CHUNK = 64

Step = Callable[..., Sequence[Any]]
"""Takes the trip's number, the condition and the carried items; gives the next condition and items, then rows."""


@lowers("If")
def if_(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    if condition.scalar is not None:
        return tuple(then_branch() if condition.scalar else else_branch())
    return tuple(Choice(condition).both(lambda side: then_branch() if side else else_branch()))


class _TooNarrow(Exception):
    """A trip gave something that the forms in use cannot hold."""


class _Carried:
    """Spreads what a loop carries over tensors, in forms that widen until they hold what every trip gives."""

    def __init__(self, b: Builder, items: Sequence[Any]) -> None:
        self.builder, self.items = b, items
        self.forms = list(map(containers.form_of, items))

    def flatten(self, items: Sequence[Any]) -> list[Value]:
        wider = []
        for form, item, first in zip(self.forms, items, self.items, strict=True):
            if (both := containers.join(form, containers.form_of(item))) is None:
                raise UnsupportedError(f"a carried value changes from {first} to {item} in a trip.")
            wider.append(both)
        if wider != self.forms:
            self.forms = wider
            raise _TooNarrow
        return [
            x for item, form in zip(items, wider, strict=True) for x in containers.flatten(self.builder, item, form)
        ]

    def unflatten(self, values: Sequence[Value]) -> list[Any]:
        supply = iter(values)
        return [containers.unflatten(supply, form) for form in self.forms]

    def through(self, build: Callable[[list[Value]], list[Any]]) -> list[Any]:
        while True:
            try:
                return build(self.flatten(self.items))
            except _TooNarrow:
                continue


def _counted(b: Builder, count: Dim, items: Sequence[Any], step: Step) -> list[Any]:
    """A loop that never stops early. Its stacks have their full size from the start."""
    carried = _Carried(b, items)

    def body(trip: Value, *values: Value) -> list[Value]:
        _, *results = step(ops.cast(trip, INT64), b.constant(True), *carried.unflatten(values))
        return [*carried.flatten(results[: len(items)]), *results[len(items) :]]

    def build(values: list[Value]) -> list[Any]:
        states, stacks = ops.stack_trips(b, count, values, body)
        return [*carried.unflatten(states), *stacks]

    return carried.through(build)


def _while(b: Builder, state: Sequence[Any], goes_on: Callable[..., Value], advance: Step) -> list[Any]:
    carried = _Carried(b, state)

    def body(*values: Value) -> list[Value]:
        results = advance(*carried.unflatten(values))
        return [goes_on(*results), *carried.flatten(results)]

    def build(values: list[Value]) -> list[Any]:
        if (start := goes_on(*state)).scalar is False:
            b.trace(body, [value.type for value in values])  # Only to learn the shapes of the empty stacks.
        return carried.unflatten(ops.loop(start, values, body))

    return carried.through(build)


def _open_ended(
    limit: Value | None, go: Value, items: Sequence[Any], stacks: int, step: Step, *, peel: int = 0, chunk: int = 0
) -> list[Any]:
    """Any loop. Up to `peel` trips that are certain to run are written out first.

    Each trip copies the stacks so far; with `chunk`, an inner loop gathers that many rows before they are added.
    """
    b, kept, empty = go.builder, len(items), [Listed(())] * stacks

    def allowed(trip: Value, wanted: Value) -> Value:
        return ops.reshape(wanted, ()) if limit is None else ops.reshape(wanted, ()) & (trip < limit)

    def extended(state: Sequence[Any], more: Sequence[TensorSequence]) -> list[TensorSequence]:
        return [containers.joined(b, pair) for pair in zip(state[kept:], more, strict=True)]

    def one_trip(_: Value, trip: Value, *state: Any) -> list[Any]:
        wanted, *results = step(trip, b.constant(True), *state[:kept])
        rows = [Listed((row,)) for row in results[kept:]]
        return [allowed(trip + 1, wanted), trip + 1, *results[:kept], *extended(state, rows)]

    def one_chunk(going: Value, first: Value, *state: Any) -> list[Any]:
        inner = [going, first, *state[:kept], *empty]
        going, trip, *results = _while(b, inner, lambda going, trip, *_: going & (trip < first + chunk), one_trip)
        return [going, trip, *results[:kept], *extended(state, results[kept:])]

    state: list[Any] = [allowed(b.constant(0, INT64), go), b.constant(0, INT64), *items, *empty]
    while state[0].scalar is True and state[1].scalar < peel:
        state = one_trip(*state)
    if state[0].scalar is not False or (stacks and not state[1].scalar):
        state = _while(b, state, lambda going, *_: going, one_chunk if chunk else one_trip)
    return [*state[2 : 2 + kept], *(containers.stacked(b, rows) for rows in state[2 + kept :])]


def run_loop(
    limit: Value | None,
    go: Value,
    items: Sequence[Any],
    stacks: int,
    step: Step,
    body: Subgraph,
    *,
    may_stop: bool = False,
) -> list[Any]:
    """The final items and the stacks, from the fastest kind of loop that the body allows."""
    b, count = go.builder, None
    limit = None if limit is None else ops.cast(ops.reshape(limit, ()), INT64)
    if limit is not None and (limit.scalar or 0) < sizes.LARGEST and go.scalar is True and not may_stop:
        count = ops.to_size(ops.minimum(ops.maximum(limit, 0), sizes.LARGEST), hint=2)
    can_write_out = not _holds_loop(body.proto)
    # Written out, a sequence is a plain list that costs nothing at run time.
    if (
        can_write_out
        and isinstance(count, int)
        and count <= _MOST_UNROLLED
        and any(isinstance(x, TensorSequence) for x in items)
    ):
        return _open_ended(limit, go, items, stacks, step, peel=count)
    demands, origin = len(b.equalities), b.origin
    try:
        with contextlib.suppress(ops.UnevenRows):
            if count is not None:
                return _counted(b, count, items, step)
        is_long = stacks and can_write_out and (limit is None or (limit.scalar or sizes.LARGEST) > 4 * _CHUNK)
        return _open_ended(limit, go, items, stacks, step, chunk=_CHUNK if is_long else 0)
    except (ModelError, GraphError):
        if not can_write_out:
            raise
    del b.equalities[demands:]
    b.origin = origin
    # The body may need the trip's number as a constant, or change the rank of what it carries.
    return _open_ended(limit, go, items, stacks, step, peel=_MOST_UNROLLED)


def _holds_loop(graph: GraphProto) -> bool:
    loops = "Loop", "Scan", "SequenceMap"
    return any(node.op_type in loops or any(map(_holds_loop, subgraphs(node))) for node in graph.node)


def _origin(graph: GraphProto, output: int) -> str:
    """The tensor that an output is a copy of."""
    name = graph.output[output].name
    for node in reversed(graph.node):
        if name in node.output and node.op_type == "Identity":
            name = node.input[0]
    return name


def _may_stop(body: Subgraph) -> bool:
    """Whether the body's condition may be anything but true, given that it was true before."""
    graph, name = body.proto, _origin(body.proto, 0)
    if name == graph.input[1].name:
        return False
    if any(name in node.output and node.op_type != "Constant" for node in graph.node):
        return True
    if name in (spec.name for spec in graph.input):
        return True
    scope = replace(body.scope, values=ChainMap({}, body.scope.values), depth=body.scope.depth + 1)
    origin, (value,) = body.lowerer.builder.origin, body.lowerer.graph(graph, scope, [name])
    body.lowerer.builder.origin = origin
    return value.scalar is not True


@lowers("Loop")
def loop(
    limit: Value | None = None, go: Value | None = None, *items: Any, node: Context, body: Subgraph
) -> tuple[Any, ...]:
    # onnxruntime heeds the body's condition even where the node has none of its own.
    start = node.builder.constant(True, BOOL) if go is None else go
    # TensorFlow's and Paddle's exporters carry even the weights. What is only handed on keeps all that is known of it.
    changing = [k for k in range(len(items)) if _origin(body.proto, 1 + k) != body.proto.input[2 + k].name]

    def with_unchanged(values: Sequence[Any]) -> list[Any]:
        return list((dict(enumerate(items)) | dict(zip(changing, values, strict=False))).values())

    def step(trip: Value, going: Value, *values: Any) -> list[Any]:
        again, *results = body(trip, going, *with_unchanged(values))
        return [again, *(results[k] for k in changing), *results[len(items) :]]

    stacks = len(body.proto.output) - 1 - len(items)
    results = run_loop(limit, start, [items[k] for k in changing], stacks, step, body, may_stop=_may_stop(body))
    return *with_unchanged(results), *results[len(changing) :]


def _scan(states: Sequence[Value], sequences: Sequence[Value], body: Subgraph, length: Dim) -> list[Any]:
    b = sequences[0].builder

    def step(trip: Value, go: Value, *values: Value) -> list[Any]:
        return [go, *body(*values, *(ops.gather(sequence, trip) for sequence in sequences))]

    return run_loop(b.sizes(length), b.constant(True), states, len(body.proto.output) - len(states), step, body)


@lowers("Scan", since=9)
def scan(
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Value, ...]:
    kept = len(inputs) - num_scan_inputs
    sequences = list(inputs[kept:])
    for index, axis in enumerate(scan_input_axes):
        sequences[index] = ops.move_axis(sequences[index], axis, 0)
    for index, backward in enumerate(scan_input_directions):
        sequences[index] = ops.flip(sequences[index], 0) if backward else sequences[index]
    length = sequences[0].shape[0]
    for sequence in sequences:
        length = sequence.builder.unify(length, sequence.shape[0])
    results = _scan(inputs[:kept], sequences, body, length)
    for index, backward in enumerate(scan_output_directions, kept):
        results[index] = ops.flip(results[index], 0) if backward else results[index]
    for index, axis in enumerate(scan_output_axes, kept):
        results[index] = ops.move_axis(results[index], 0, axis)
    return tuple(results)


@lowers("Scan")
def scan_batches(
    lengths: Value | None, *inputs: Value, body: Subgraph, num_scan_inputs: int, directions: Sequence[int] = ()
) -> tuple[Value, ...]:
    """In opset 8 every tensor has a batch axis first, and each row may have a length of its own."""
    b, kept = inputs[0].builder, len(inputs) - num_scan_inputs
    batch, steps = inputs[-1].shape[:2]

    def one_row(row: Value, go: Value) -> list[Value]:
        values = [ops.gather(x, row) for x in inputs]
        length = steps if lengths is None else ops.to_size(ops.gather(lengths, row), hint=1)
        sequences = [ops.narrow(x, 0, 0, length) for x in values[kept:]]
        for index, backward in enumerate(directions):
            sequences[index] = ops.flip(sequences[index], 0) if backward else sequences[index]
        results = _scan(values[:kept], sequences, body, length)
        padded = [ops.pad_axis(x, 0, 0, steps - length) for x in results[kept:]]
        return [go, *results[:kept], *padded]

    return tuple(run_loop(b.sizes(batch), b.constant(True), [], len(body.proto.output), one_row, body))
