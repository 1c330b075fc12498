"""Accuracy in the task's terms: against the labels where there are some, and otherwise against the ONNX model."""

import re

from runner.errors import UsageError
from runner.validate.bars import Bar
from runner.validate.data.sample import Sample
from runner.validate.tasks.classes import Classification, Perplexity, Segmentation
from runner.validate.tasks.detection import Detection
from runner.validate.tasks.scorer import DoesNotApply, LabelsDoNotFit, Scorer
from runner.validate.tasks.similarity import AudioQuality, Embeddings, ImageQuality, Matches
from runner.validate.tensors import Tensors

SCORERS: dict[type[Scorer], str] = {
    Classification: r"classification|recognition|text-generation|language-model|fill-mask",
    Perplexity: r"text-generation|language-model",
    Segmentation: r"segmentation",
    Detection: r"(object|face|person)-detection|^detection",
    ImageQuality: r"image-to-image|super-resolution|interpolation|restoration|inpainting|style-transfer|depth|matting",
    AudioQuality: r"audio-to-audio|text-to-(speech|audio)|(speech|audio)-(enhancement|denoising)|separation|vocoder",
    Embeddings: r"embedding|feature-extraction|similarity",
    Matches: r"matching|keypoint",
}
"""Each scorer, and the task names that call for it."""


class Scores:
    """The metrics that the task calls for, that the bar requires, or that the labels make possible."""

    def __init__(self, task: str | None, bar: Bar) -> None:
        self._bar, self._task = bar, re.sub(r"[\s_]+", "-", (task or "").strip().lower())
        self._scorers: list[Scorer] | None = None

    def add(self, sample: Sample, got: Tensors, want: Tensors) -> None:
        if self._scorers is None:
            self._scorers = [kind() for kind in SCORERS if self._is_wanted(kind, sample)]
        for scorer in list(self._scorers):
            try:
                scorer.add(sample, got, want)
            except DoesNotApply as reason:
                if required := [metric for metric in scorer.metrics if metric in self._bar]:
                    raise UsageError(f"{required[0]} is required, but {reason}.") from None
                self._scorers.remove(scorer)
            except LabelsDoNotFit:
                if self._is_asked_for(type(scorer)) or not sample.is_label_incidental:
                    raise
                self._scorers.remove(scorer)

    def figures(self) -> dict[str, float]:
        return {name: value for scorer in self._scorers or () for name, value in scorer.figures().items()}

    def required(self, metric: str) -> float:
        if metric not in (figures := self.figures()):
            raise UsageError(f"{metric} is required, but these samples cannot measure it. Give real data with labels.")
        return figures[metric]

    def _is_wanted(self, kind: type[Scorer], sample: Sample) -> bool:
        return self._is_asked_for(kind) or kind.suits_labels(sample)

    def _is_asked_for(self, kind: type[Scorer]) -> bool:
        return bool(re.search(SCORERS[kind], self._task)) or any(metric in self._bar for metric in kind.metrics)
