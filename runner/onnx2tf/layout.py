"""Which inputs and outputs are channels-last for those who come from onnx2tf."""

import re

from runner.onnx2tf.flags import FLAGS
from runner.onnx2tf.request import Request
from runner.sources.model import EditableModel, nearest, respell

_KEEP_FLAGS = (
    "keep_ncw_or_nchw_or_ncdhw_input_names",
    "keep_nwc_or_nhwc_or_ndhwc_input_names",
    "keep_shape_absolutely_input_names",
)
_RECURRENT = {"LSTM", "GRU", "RNN"}
_SPATIAL = re.compile(
    r"\w*Conv(Transpose|Integer)?|\w*Pool|(Batch|Instance|Group)Normalization|LRN"
    r"|Resize|Upsample|RoiAlign|GridSample|DepthToSpace|SpaceToDepth"
)
# After one of these, axis 1 need no longer be the channels.
_REARRANGING = re.compile(
    r"Reshape|Transpose|Flatten|Shape|Size|NonZero|Einsum|Gemm|\w*MatMul\w*|GatherND|LSTM|GRU|RNN"
)


def channels_last_inputs(model: EditableModel, request: Request) -> list[str]:
    """All of 3 to 5 axes, but those that a flag keeps and those that go straight into a recurrent layer."""
    names = [info.name for info in model.inputs]
    kept = {respell(written, names) for flag in _KEEP_FLAGS for written in request[flag]}
    users: dict[str, set[str]] = {name: set() for name in names}
    for node in model.proto.graph.node:
        for name in users.keys() & set(node.input):
            users[name].add(node.op_type)
    kept |= {
        name for name, ops in users.items() if ops & _RECURRENT and ops <= _RECURRENT | {"Cast", "Identity", "Shape"}
    }
    return [name for name in names if name not in kept and 3 <= len(model.shape(name) or ()) <= 5]


def layout_notes(model: EditableModel, request: Request) -> list[str]:
    """onnx2tf passes over a name that is no input, so scripts may hold one. It may as well be a slip."""
    names = [info.name for info in model.inputs]
    return [
        f"{FLAGS[flag].short} changed nothing for {written!r}: the model has no such input. {nearest(written, names)}"
        for flag in _KEEP_FLAGS
        for written in request[flag]
        if respell(written, names) is None
    ]


def channels_last_outputs(model: EditableModel, request: Request, inputs: list[str]) -> list[str]:
    """The feature maps: what comes from a spatial operator or a channels-last input with its axes still in place."""
    feature_maps = set(inputs)
    for node in model.proto.graph.node:
        if _SPATIAL.fullmatch(node.op_type):
            feature_maps.update(node.output[:1])
        elif not _REARRANGING.fullmatch(node.op_type):
            sources = [model.shape(name) for name in node.input if name in feature_maps]
            for name in node.output:
                shape = model.shape(name)
                if any(shape is None or source is None or len(source) == len(shape) for source in sources):
                    feature_maps.add(name)
    # Of onnx2tf's two back ends, only one moves the channels of a sequence on the way out.
    least = 3 if request["tflite_backend"] == "tf_converter" else 4
    outputs = [info.name for info in model.proto.graph.output if info.name in feature_maps]
    model.work_out(outputs, ranks_suffice=True)
    return [name for name in outputs if least <= len(model.shape(name) or ()) <= 5]
