"""The pipeline's messages, for someone who has only onnx2tf's flags."""

from runner.options import Data

_COUNTERPARTS = {
    "--shape": "-ois or -sh",
    "--data": "-cind",
    "--calibration": "-cind",
    "--value": "-vh",
    "--cut-output": "-onimc",
}


def in_onnx2tf_terms(message: str, samples: Data | None) -> str:
    """`samples` is the temporary file that `-cind` became."""
    if samples:
        message = message.replace(str(samples.path), "the data of -cind")
    pairs = [f"{ours} is {theirs}" for ours, theirs in _COUNTERPARTS.items() if ours in message]
    return f"{message}\nIn onnx2tf's flags, {', and '.join(pairs)}." if pairs else message
