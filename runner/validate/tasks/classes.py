"""Metrics of outputs that score classes: top-1 and top-5, perplexity, and segmentation IoU."""

import math

import numpy as np

from runner.validate.data.pictures import IGNORED_CLASS
from runner.validate.data.sample import Sample
from runner.validate.tasks.scorer import DoesNotApply, LabelsDoNotFit, Scorer, class_label_rank, pick
from runner.validate.tensors import Array, Tensors, is_float, show_shape

TIE = 1e-5
"""Scores this close, as a share of the best, are level: rounding alone decides between them."""


def without_unit_tail(scores: Array) -> Array:
    """Some classifiers end in a pooled map of shape [batch, classes, 1, 1]."""
    return scores.reshape(scores.shape[:2]) if scores.ndim > 2 and math.prod(scores.shape[2:]) == 1 else scores


class Classification(Scorer):
    metrics = ("top1", "top5", "top1_agreement", "top1_loss")

    @staticmethod
    def suits_labels(sample: Sample) -> bool:
        return class_label_rank(sample) in (0, 1, 2)

    def add(self, sample: Sample, got: Tensors, want: Tensors) -> None:
        pair = pick(got, want, "class scores", lambda x: is_float(x) and without_unit_tail(x).shape[-1:] > (1,))
        found, wanted = (x.reshape(-1, without_unit_tail(x).shape[-1]) for x in pair)
        rows, best = np.arange(len(found)), wanted.max(1)
        self.count("top1_agreement", wanted[rows, found.argmax(1)] >= best - TIE * np.abs(best))
        if sample.label is None or not self.suits_labels(sample):
            return
        labels = sample.label.reshape(-1)
        if len(labels) != len(found):
            raise LabelsDoNotFit(
                f"{sample.name} has labels of shape {show_shape(sample.label.shape)}, but the model's output of shape "
                f"{show_shape(pair[1].shape)} has {len(found)} rows of scores. Expected a label for each row."
            )
        if not 0 <= labels.min() <= labels.max() < found.shape[1]:
            raise LabelsDoNotFit(
                f"The label of {sample.name} is {labels[:8].tolist()}, but the model scores {found.shape[1]} classes, "
                f"numbered from 0, in an output of shape {show_shape(pair[1].shape)}."
            )
        right, source_right = found.argmax(1) == labels, wanted.argmax(1) == labels
        self.count("top1", right)
        self.count("top1_loss", source_right.astype(int) - right)
        # Ties count against the label, or a collapsed model with all scores equal would score 1.
        self.count("top5", right | ((~(found < found[rows, labels, None])).sum(1) <= 5))


class Perplexity(Scorer):
    """Of the input's own tokens, each predicted from those before it."""

    metrics = ("perplexity_increase",)

    def add(self, sample: Sample, got: Tensors, want: Tensors) -> None:
        sequences = {name: x for name, x in sample.feed.items() if x.dtype.kind in "iu" and x.ndim == 2}
        tokens = next((x for name, x in sequences.items() if "mask" not in name and "pos" not in name), None)
        if tokens is None:
            raise DoesNotApply("no input looks like token ids")
        pair = pick(
            got, want, "next-token scores", lambda x: x.shape[:-1] == tokens.shape and x.shape[-1] > tokens.max()
        )
        mask = next((x[:, -tokens.shape[1] :] != 0 for name, x in sequences.items() if "mask" in name), tokens >= 0)
        scored = mask[:, 1:] & mask[:, :-1]
        for metric, logits in zip(("artifact", "source"), pair, strict=True):
            rows = logits[:, :-1][scored].astype(np.float32)
            rows -= rows.max(1, keepdims=True)
            self.count(metric, np.log(np.exp(rows).sum(1)) - rows[np.arange(len(rows)), tokens[:, 1:][scored]])

    def figures(self) -> dict[str, float]:
        if not (losses := super().figures()):
            return {}
        with np.errstate(over="ignore"):
            increase = np.expm1(losses["artifact"] - losses["source"])
            return {"perplexity": float(np.exp(losses["artifact"])), "perplexity_increase": float(increase)}


class Segmentation(Scorer):
    """Mean IoU over the classes that occur, with pixels pooled over all samples."""

    metrics = ("iou", "iou_loss")

    def __init__(self) -> None:
        super().__init__()
        self._overlaps: dict[str, dict[int, Array]] = {"artifact": {}, "source": {}}

    @staticmethod
    def suits_labels(sample: Sample) -> bool:
        return class_label_rank(sample) == 3

    def add(self, sample: Sample, got: Tensors, want: Tensors) -> None:
        found, wanted = pick(got, want, "a segmentation map", lambda x: x.ndim in (3, 4))
        threshold = 0.5 if 0 <= wanted.min() <= wanted.max() <= 1 else 0.0
        found, wanted = class_map(found, threshold), class_map(wanted, threshold)
        if sample.label is None or not self.suits_labels(sample):
            self._pool("artifact", found, wanted)
            return
        labels, counted = sample.label, (sample.label != IGNORED_CLASS) & (sample.label >= 0)
        if len(labels) != len(found):
            raise DoesNotApply("the batch of masks is not the size of the output's")
        for side, classes in (("artifact", found), ("source", wanted)):
            self._pool(side, resized(classes, labels.shape[1:])[counted], labels[counted])

    def figures(self) -> dict[str, float]:
        means = {
            side: float(np.mean([shared / either for shared, either in classes.values()]))
            for side, classes in self._overlaps.items()
            if classes
        }
        loss = {"iou_loss": means["source"] - means["artifact"]} if "source" in means else {}
        return {"iou": means["artifact"]} | loss if means else {}

    def _pool(self, side: str, found: Array, truth: Array) -> None:
        for index in np.union1d(found, truth).tolist():
            here, there = found == index, truth == index
            overlap = np.array([(here & there).sum(), (here | there).sum()])
            self._overlaps[side][index] = self._overlaps[side].get(index, 0) + overlap


def class_map(output: Array, threshold: float) -> Array:
    """Batch by height by width. The class axis is the second or the last, whichever leaves the squarer map."""
    if output.ndim == 4:
        _, first, middle, last = output.shape
        axis = 1 if abs(math.log(middle / last)) <= abs(math.log(first / middle)) else 3
        output = output.argmax(axis) if output.shape[axis] > 1 else output.squeeze(axis)
    return (output > threshold if is_float(output) else output).astype(np.int64)


def resized(classes: Array, size: tuple[int, ...]) -> Array:
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int) for new, old in zip(size, classes.shape[1:], strict=True)
    )
    return classes[:, rows][:, :, columns]
