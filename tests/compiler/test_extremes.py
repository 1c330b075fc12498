"""Constants that float32 kernels would take for zero or infinity."""

import numpy as np
import pytest

from tests.compiler.harness import Net, floats
from tests.compiler.targets.support import check

KINDS = [(np.float32, 1e-42, 3e38), (np.float64, 1e-60, 1e300)]


def guarded(dtype, epsilon, huge):
    net = Net()
    x, tiny, lowest = net.input(floats(40, 4).astype(dtype)), dtype(epsilon), dtype(-huge)
    positive, mask = net.op("Relu", x), net.op("Greater", x, dtype(1.5))
    total = net.op("Add", positive, tiny)
    return net, [
        net.op("Log", total),
        net.op("Log", net.op("Max", x, tiny)),
        net.op("Log", net.op("Clip", x, tiny, dtype(1))),
        net.op("Div", positive, total),
        net.op("Div", positive, net.op("Sqrt", total)),
        net.op("Less", positive, tiny),
        net.op("Clip", x, lowest, dtype(huge)),
        net.op("Softmax", net.op("Where", mask, x, lowest)),
        net.op("Softmax", net.op("Add", x, net.op("Mul", net.op("CastLike", mask, x), lowest))),
    ]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", KINDS)
def test_guards_still_guard_in_litert(kind):
    net, outputs = guarded(*kind)
    net.check(*outputs)


@pytest.mark.system
@pytest.mark.parametrize("kind", KINDS)
def test_guards_still_guard_in_tensorflow(kind, tmp_path):
    net, outputs = guarded(*kind)
    check("saved_model", net.model(*outputs), [net.feed], tmp_path)
