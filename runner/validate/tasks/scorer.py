"""What the task metrics have in common."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from runner.errors import UsageError
from runner.validate.data.sample import Sample
from runner.validate.tensors import Array, Tensors, is_float


class DoesNotApply(Exception):
    """The model has no output that this metric can be read from."""


class LabelsDoNotFit(UsageError):
    """The labels are not for this model's classes."""


class Scorer(ABC):
    metrics: ClassVar[tuple[str, ...]]
    """Those of its figures that a bar may require."""

    def __init__(self) -> None:
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._counts: defaultdict[str, int] = defaultdict(int)

    @staticmethod
    def suits_labels(sample: Sample) -> bool:
        """Whether the sample's labels call for this scorer, whatever the task's name."""
        return False

    @abstractmethod
    def add(self, sample: Sample, got: Tensors, want: Tensors) -> None: ...

    def count(self, metric: str, values: ArrayLike) -> None:
        self._sums[metric] += float(np.sum(np.asarray(values, np.float64)))
        self._counts[metric] += np.size(values)

    def figures(self) -> dict[str, float]:
        """The mean of what was counted."""
        return {metric: total / self._counts[metric] for metric, total in self._sums.items() if self._counts[metric]}


def pick(got: Tensors, want: Tensors, what: str, suits: Callable[[Array], bool]) -> tuple[Array, Array]:
    """The first output that suits, from the artifact and from the reference."""
    for name, values in want.items():
        if values.size and suits(values):
            if got[name].shape != values.shape:
                raise DoesNotApply(f"the size of output '{name}' differs from the source's")
            return got[name], values
    raise DoesNotApply(f"no output looks like {what}")


def class_label_rank(sample: Sample) -> int | None:
    return None if sample.label is None or is_float(sample.label) else sample.label.ndim
