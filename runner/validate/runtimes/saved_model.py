"""TensorFlow on the CPU, running a SavedModel's serving signature."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from runner.compiler.backends.tensorflow.names import OUTPUT_ORDER, onnx_name
from runner.compiler.program import MAIN_SIGNATURE
from runner.results.records import TensorInfo
from runner.validate.runtimes import Settings
from runner.validate.tensors import OPEN, Array


class SavedModel:
    def __init__(self, source: Path, settings: Settings) -> None:
        os.environ.update(
            CUDA_VISIBLE_DEVICES="", TF_NUM_INTRAOP_THREADS=str(settings.threads), TF_NUM_INTEROP_THREADS="1"
        )
        import tensorflow as tf

        self._model, self._tensor = tf.saved_model.load(str(source)), tf.constant
        if MAIN_SIGNATURE not in self._model.signatures:
            raise ValueError(f"the model has no signature '{MAIN_SIGNATURE}', only {list(self._model.signatures)}")
        self._serve = self._model.signatures[MAIN_SIGNATURE]
        specs, results = list(self._serve.structured_input_signature[1].values()), self._serve.structured_outputs
        names = list(results)
        # A signature has no order. A model of ours also has a plain call, which does.
        if hasattr(self._model, OUTPUT_ORDER):
            specs = self._model.__call__.input_signature
            names = [name.decode() for name in getattr(self._model, OUTPUT_ORDER).numpy()]
        self._keys = [spec.name for spec in specs]
        self.inputs = [describe(onnx_name(spec.name), spec) for spec in specs]
        self.outputs = [describe(name, results[name]) for name in names]

    def run(self, values: Sequence[Array]) -> list[Array]:
        results = self._serve(**dict(zip(self._keys, map(self._tensor, values), strict=True)))
        return [np.asarray(results[info.name]) for info in self.outputs]


def describe(name: str, spec: Any) -> TensorInfo:
    return TensorInfo(name, spec.dtype.name, [OPEN if size is None else size for size in spec.shape])


load = SavedModel
