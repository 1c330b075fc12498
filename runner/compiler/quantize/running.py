"""Runs graphs in LiteRT, so that calibration is fast and the search measures the very kernels that will ship."""

from __future__ import annotations

import io
import time
from collections.abc import Sequence

from ai_edge_litert.interpreter import Interpreter

from runner.compiler.backends.litert import legalized
from runner.compiler.backends.litert.emitter import Emitter
from runner.compiler.backends.litert.file import write_model
from runner.compiler.backends.litert.integer import fuse_integer_kernels
from runner.compiler.backends.litert.model import Model
from runner.compiler.ir import Array, Graph, Value
from runner.errors import ModelError
from runner.interpreter import Calls

Feed = Sequence[Array]
"""One sample: an array for each input of the graph."""


def exposing(graph: Graph, values: Sequence[Value]) -> Graph:
    return Graph(graph.inputs, graph.nodes, values)


def content_of(model: Model) -> bytes:
    write_model(model, file := io.BytesIO())
    return file.getvalue()


class Running:
    def __init__(self, model: Model) -> None:
        self._calls = Calls(Interpreter(model_content=content_of(model), num_threads=1))

    @classmethod
    def of(cls, graph: Graph, *, strict: bool = False) -> Running:
        e = Emitter(model := Model(), legalized(graph))
        e.subgraph.outputs = e.distinct(e.run())
        for subgraph in model.subgraphs:
            fuse_integer_kernels(subgraph, everything=strict)
        return cls(model)

    def __call__(self, feed: Feed) -> list[Array]:
        try:
            return self._calls(feed)
        except (RuntimeError, ValueError) as error:
            raise ModelError(f"The model does not run on a calibration sample: {error}") from None

    def seconds(self) -> float:
        """The processor time of one more run on the last sample, which other work on the machine changes little."""
        start = time.thread_time()
        self._calls.interpreter.invoke()
        return time.thread_time() - start
