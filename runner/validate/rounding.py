"""Tells a near-tie from a fault, by asking how far rounding alone moves the reference.

Two right programs round differently, and TopK, NMS, a threshold or a quantizer can turn that into a large change.
So a copy of the source gets noise of rounding's size after each inexact operator. A mismatch is put down to rounding
only if that copy strays as far from the reference as the artifact does.
"""

import math

import numpy as np
import onnx
from onnx.helper import make_node

from runner.compiler.frontend.messages import all_graphs
from runner.validate.difference import absolute_errors, energy, match_overlap, relative_errors
from runner.validate.tensors import Array, is_float

INEXACT = {
    *("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "Attention", "LSTM", "GRU", "RNN", "DFT", "STFT"),
    *("Softmax", "LogSoftmax", "Sigmoid", "Tanh", "Erf", "Gelu", "Exp", "Sin", "Cos", "Softplus", "GridSample"),
    *("ReduceMean", "ReduceL2", "AveragePool", "GlobalAveragePool", "BatchNormalization", "InstanceNormalization"),
    *("LayerNormalization", "GroupNormalization", "RMSNormalization", "LpNormalization", "SkipLayerNormalization"),
}
FLOAT32_NOISE = 4e-6
"""About what a sum of a thousand float32 products gathers."""
FLOAT16_NOISE = 1e-3
PROBES = 16
"""A true tie falls either way, so this many runs miss it once in 65,000 times."""
MARGIN = 2
QUANTIZERS = {
    "QuantizeLinear": 1 / 6,
    "DynamicQuantizeLinear": 1 / 6,
    "DynamicQuantizeMatMul": 1 / 6,
    "DynamicQuantizeLSTM": 1 / 6,
    "MatMulNBits": 1 / 2,
}
"""The operators that round their first input, and the noise in steps that moves the result as far as rounding does.

Noise of a sixth of a step makes one value in twelve fall the other way. The last operator rounds only in LiteRT.
"""


def add_noise(model: onnx.ModelProto, *, dither: bool = False) -> bool:
    """Make each run of the model round differently, with `dither` in its quantizers too. False if nothing rounds."""
    graphs = list(all_graphs(model.graph))
    half = any(weight.data_type == onnx.TensorProto.FLOAT16 for graph in graphs for weight in graph.initializer)
    noise, count = FLOAT16_NOISE if half else FLOAT32_NOISE, 0
    for graph in graphs:
        nodes = []
        for node in graph.node:
            if dither and node.op_type in QUANTIZERS:
                nodes += _dithering(node, count := count + 1)
            nodes.append(node)
            if node.op_type in INEXACT and node.output[0]:
                nodes += _scaling(node, count := count + 1, noise)
        graph.ClearField("node")
        graph.node.extend(nodes)
    return count > 0


def has_quantizer(model: onnx.ModelProto) -> bool:
    return any(node.op_type in QUANTIZERS for graph in all_graphs(model.graph) for node in graph.node)


def _scaling(node: onnx.NodeProto, serial: int, noise: float) -> list[onnx.NodeProto]:
    """The nodes that must follow this one, whose output is renamed for them."""
    name = node.output[0]
    node.output[0], factor = f"{name}/clean{serial}", f"{name}/noise{serial}"
    return [
        make_node("RandomUniformLike", node.output[:1], [factor], low=1 - noise, high=1 + noise, seed=float(serial)),
        make_node("Mul", [node.output[0], factor], [name]),
    ]


def _dithering(node: onnx.NodeProto, serial: int) -> list[onnx.NodeProto]:
    """The nodes that must precede this one, whose input is renamed for them."""
    x, reach = node.input[0], QUANTIZERS[node.op_type]
    steps, step, zero, share, shift, node.input[0] = (f"{x}/dither{serial}.{part}" for part in range(6))
    return [
        make_node("ReduceMax", node.input[1:2], [step], keepdims=0)
        if node.op_type == "QuantizeLinear"
        else make_node("DynamicQuantizeLinear", [x], [steps, step, zero]),
        make_node("RandomUniformLike", [x], [share], low=-reach, high=reach, seed=float(serial)),
        make_node("Mul", [share, step], [shift]),
        make_node("Add", [x, shift], node.input[:1]),
    ]


class Mismatch:
    """One output that missed its tolerance, and how far the noisy reference has strayed on it so far."""

    def __init__(self, got: Array, want: Array, tolerance: float, floor: float) -> None:
        self.got, self.want, self.tolerance, self.floor = got, want, tolerance, floor
        self.strayed = np.zeros(want.shape, bool)
        self.spread = np.zeros(3)
        self.resized = False
        self.lowest_overlap = 1.0

    def observe(self, probe: Array) -> None:
        self.resized |= probe.shape != self.want.shape
        if self.resized or self.got.shape != self.want.shape:
            self.lowest_overlap = min(self.lowest_overlap, match_overlap(probe, self.want, self.tolerance))
        if probe.shape == self.want.shape:
            self.strayed |= probe != self.want
            self.spread = np.maximum(self.spread, self._distance(probe))

    def is_rounding(self) -> bool:
        if self.resized:
            missing = 1 - match_overlap(self.got, self.want, self.tolerance)
            return missing <= MARGIN * (1 - self.lowest_overlap)
        if self.got.shape != self.want.shape:
            return False
        if not is_float(self.want) and self.want.itemsize > 1:
            # An index may differ only at a place where the noise changed it too.
            return bool(self.strayed[self.got != self.want].all())
        distance = self._distance(self.got)
        return math.isfinite(distance[0]) and bool((distance <= MARGIN * self.spread).all())

    def _distance(self, values: Array) -> Array:
        """The largest error, the size of all errors together, and how many elements miss the tolerance."""
        errors = relative_errors(absolute_errors(values, self.want), self.want, self.floor)
        return np.array([errors.max(initial=0), math.sqrt(energy(errors)), (errors > self.tolerance).sum()])
