"""Runs an artifact on the reference's cases and reaches a verdict."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from runner.errors import ModelError
from runner.results.records import ArtifactResult, OutputAccuracy
from runner.validate import randomness
from runner.validate.bars import HALF_PRECISION_TOLERANCE, ROUNDING_SOURCE_BAR, TOLERANCE, Bar, meets, shortfall
from runner.validate.difference import Difference, difference, finite, match_overlap
from runner.validate.evidence import Evidence
from runner.validate.generate import USUAL_STYLES
from runner.validate.interface import Artifact
from runner.validate.quantized_source import MARGIN_DB, MOST_SAMPLES, Answered, excess_noise, inexact_outputs
from runner.validate.reference import ADVICE, Case, Reference
from runner.validate.runtimes import Settings
from runner.validate.runtimes.session import RuntimeFailure, Session
from runner.validate.tasks import Scores
from runner.validate.tensors import Sizes, Tensors, concrete, is_float, show_shape, show_sizes, sizes_of, with_sizes

OUTPUT_METRICS = {"max_relative_error": "relative", "max_absolute_error": "absolute", "cosine": "cosine", "snr": "snr"}
"""The metrics that every output must meet on every sample, and their fields in a `Difference`."""
EXAMPLE_ELEMENTS = 16
SIGNATURE_BAR: Bar = {"cosine": 0.9}
"""For a variant whose own bar is wholly in the task's terms."""
REFITTED_SAMPLES = 8
SATURATED = 1e-4
"""onnxruntime's sigmoid moves in steps of 6e-8, which is about `TOLERANCE` of this."""
WHOLE_NUMBER_ADVICE = (
    " If these are classes or indices, of which a few may change, set a bar in the task's terms, such as "
    "--require {}:top1_agreement=0.98."
)
CLOSE_SNR, CLOSE_OVERLAP = 20.0, 0.9
"""A sample whose mismatch is put down to rounding counts as evidence only if it is still this close."""


class CheckFailed(ModelError):
    """The artifact's outputs are wrong. `case` shows it, where a single case does."""

    def __init__(self, message: str, case: Case | None = None) -> None:
        super().__init__(message)
        self.case = case


class DoesNotRun(CheckFailed):
    """The runtime refuses the artifact, or crashes on it."""


def check_artifact(path: Path, runtime: str, reference: Reference, bar: Bar, result: ArtifactResult) -> list[str]:
    """Fill in `result` and return notes for the reader. Raises a `ModelError` unless the artifact may be delivered."""
    source, shapes = reference.source, reference.options.shapes
    if [info.name for info in source.outputs] != reference.output_names:
        raise ModelError(f"The converted model's outputs are not the source's, which are {reference.output_names}.")
    with load(runtime, path) as session:
        artifact = Artifact(session, source.inputs, source.outputs, shapes)
        result.inputs, result.outputs = artifact.inputs, artifact.outputs
        check = Check(reference, artifact, bar, Scores(reference.options.task, bar), result.variant)
        try:
            check.run(reference.cases())
        finally:
            check.report(result)
        check.conclude()
        if result.variant == "float32" and reference.samples and not reference.options.validation.data:
            result.samples += check_open_sizes(check)
        example = artifact.encode(check.first_feed)
        result.latency_ms = session.latency_ms(example)
        reference.measure_latency(check.first_feed)
    for info, value in zip(result.inputs, example, strict=True):
        info.example_shape = list(value.shape)
        # Results are published, so they never hold the user's data.
        if reference.samples is None and value.size <= EXAMPLE_ELEMENTS:
            info.example_values = value.reshape(-1).tolist()
    for signature in shapes.signatures if runtime == "litert" else ():
        result.samples += check_signature(path, signature, reference, bar, result.variant)
    result.status = "unvalidated" if check.random_outputs else "passed"
    return check.notes()


def check_open_sizes(done: "Check") -> int:
    """Calibration data often has one size, and must not make the check narrower than it is without any."""
    reference = done.reference
    check = Check(reference, done.artifact, without_task_metrics(done.bar), Scores(None, {}))
    for sizes in reference.source.sizes:
        if sizes not in done.usual_sizes_seen:
            check.run(reference.refitted_cases(sizes, 1))
    return check.samples


def without_task_metrics(bar: Bar) -> Bar:
    """Metrics in the task's terms need all of the user's samples, and the main check has had those."""
    on_outputs: Bar = {metric: limit for metric, limit in bar.items() if metric in OUTPUT_METRICS}
    return on_outputs or SIGNATURE_BAR


def check_signature(path: Path, signature: str, reference: Reference, bar: Bar, variant: str) -> int:
    """Check a fixed-size signature on samples of its size, real ones if there are any. Returns how many."""
    source, shapes = reference.source, reference.options.shapes
    try:
        with load("litert", path, Settings(signature=signature)) as session:
            inputs = [with_sizes(info, shapes.signatures[signature]) for info in source.inputs]
            artifact = Artifact(session, inputs, source.outputs, shapes)
            sizes = {info.name: concrete(info.shape, source.sizes[0][info.name]) for info in inputs}
            real = reference.cases(sizes) if reference.samples else ()
            check = Check(reference, artifact, without_task_metrics(bar), Scores(None, {}), variant)
            check.run(real)
            if not check.samples and variant != "float32":
                # Generated values would lie outside the ranges that were calibrated.
                check.run(reference.refitted_cases(sizes, REFITTED_SAMPLES))
            if not check.samples:
                check.run(reference.generated_at([sizes], USUAL_STYLES))
            outputs = [with_sizes(info, shapes.signatures[signature]) for info in source.outputs]
            check.conclude(always_empty={info.name for info in outputs if 0 in info.shape})
    except ModelError as error:
        raise ModelError(f"In signature '{signature}': {error}") from None
    return check.samples


def load(runtime: str, path: Path, settings: Settings | None = None) -> Session:
    try:
        return Session(runtime, path, settings)
    except RuntimeFailure as failure:
        raise DoesNotRun(f"The artifact does not load. {failure}") from None


@dataclass
class Check:
    """The tally of one artifact over a stream of cases."""

    reference: Reference
    artifact: Artifact
    bar: Bar
    scores: Scores
    variant: str = "float32"
    samples: int = 0
    first_feed: Tensors = field(default_factory=dict)
    usual_sizes_seen: list[Sizes] = field(default_factory=list)
    random_outputs: set[str] = field(default_factory=set)
    _evidence: Evidence = field(default_factory=Evidence)
    _differences: defaultdict[str, list[Difference]] = field(default_factory=lambda: defaultdict(list))
    _answered: list[Answered] = field(default_factory=list)
    _is_within_own_noise: bool = False
    _near_ties: int = 0
    _constant: list[str] = field(default_factory=list)

    def run(self, cases: Iterable[Case]) -> None:
        for case in cases:
            self.add(case)

    def add(self, case: Case) -> None:
        got = self._outputs(case)
        self.samples += 1
        self.first_feed = self.first_feed or case.sample.feed
        if (sizes := sizes_of(case.sample.feed)) in self.reference.source.sizes and sizes not in self.usual_sizes_seen:
            self.usual_sizes_seen.append(sizes)
        if case.random - self.random_outputs:
            self._compare_distributions(case)
        differences = {
            name: difference(got[name], want, self.reference.floors[name])
            for name, want in case.want.items()
            if name not in case.random
        }
        for name, found in differences.items():
            self._differences[name].append(found)
        faults = {name: fault for name in differences if (fault := self._fault(name, differences[name], got, case))}
        if faults and not self._is_rounding(case, {name: got[name] for name in faults}):
            raise CheckFailed(f"{' '.join(list(faults.values())[:3])} Seen on {describe(case)}.", case)
        self._near_ties += bool(faults)
        if self._is_held_to_own_noise and not case.random and len(self._answered) < MOST_SAMPLES:
            self._answered.append(Answered(case.sample.feed, got, case.want))
        telling = {
            name: case.want[name]
            for name, found in differences.items()
            if name not in faults
            or found.snr >= CLOSE_SNR
            or match_overlap(got[name], case.want[name], TOLERANCE) >= CLOSE_OVERLAP
        }
        self._evidence.add(case.sample.feed, telling)
        if not case.random:
            self.scores.add(case.sample, got, case.want)

    def conclude(self, always_empty: Collection[str] = ()) -> None:
        """Raise unless the cases proved something about every output, and the task's metrics meet the bar."""
        self._compare_with_own_noise()
        names = [name for name in self.reference.output_names if name not in {*self.random_outputs, *always_empty}]
        flaws = {name: flaw for name in names if (flaw := self._evidence.flaw(name))}
        if flaws:
            flaws = {name: flaw for name, flaw in flaws.items() if name not in self.reference.fixed_outputs}
        if len(flaws) < len(names):
            # Beside outputs that vary, a count or a class that never does is normal.
            whole = {info.name for info in self.reference.source.outputs if "float" not in info.dtype}
            self._constant = [name for name, flaw in flaws.items() if flaw == "constant" and name in whole]
        if reasons := [f"'{name}' is {flaw}" for name, flaw in flaws.items() if name not in self._constant]:
            raise ModelError(
                f"Validation proved nothing: in onnxruntime, output {', and '.join(reasons[:4])} on all "
                f"{self.samples} samples. {ADVICE}."
            )
        figures = self.scores.figures()
        for metric, limit in self.bar.items():
            if metric not in OUTPUT_METRICS and not meets(metric, self.scores.required(metric), limit):
                raise CheckFailed(f"Over {self.samples} samples, {shortfall(metric, figures[metric], limit)}.")

    def report(self, result: ArtifactResult) -> None:
        result.samples = self.samples
        result.metrics |= {name: value for name, value in self.scores.figures().items() if math.isfinite(value)}
        result.accuracy = [
            OutputAccuracy(
                name,
                finite(max(one.absolute for one in found)),
                finite(max(one.relative for one in found)),
                min(one.cosine for one in found),
                finite(min(one.snr for one in found)),
            )
            for name, found in self._differences.items()
        ]

    def notes(self) -> list[str]:
        notes = [f"Output '{name}' was right, but had the same value on every sample." for name in self._constant]
        if self._is_within_own_noise:
            notes.append(
                "The source rounds its activations, so right runs differ. The artifact is within "
                f"{MARGIN_DB:g} dB of how far that rounding moves onnxruntime itself."
            )
        if self._near_ties:
            notes.append(
                f"On {self._near_ties} of {self.samples} samples, the artifact is outside the tolerance, but no "
                "further from onnxruntime than rounding noise moves onnxruntime itself."
            )
        notes += [
            f"Output '{name}' is random, so its values were not validated. Its size, mean and spread agree."
            for name in sorted(self.random_outputs)
        ]
        return notes

    def _outputs(self, case: Case) -> Tensors:
        try:
            got = self.artifact.run(case.sample.feed, case.time_limit)
        except RuntimeFailure as failure:
            raise DoesNotRun(f"The artifact does not run on {describe(case)}. {failure}", case) from None
        for name, want in case.want.items():
            if got[name].dtype != want.dtype:
                raise CheckFailed(f"Output '{name}' is {got[name].dtype}, but the source's is {want.dtype}.", case)
        return got

    def _tolerance(self, name: str, case: Case) -> float:
        limit = self.bar.get("max_relative_error", TOLERANCE)
        return HALF_PRECISION_TOLERANCE.get(case.want[name].dtype.name, limit) if limit == TOLERANCE else limit

    def _fault(self, name: str, found: Difference, got: Tensors, case: Case) -> str | None:
        value, want = got[name], case.want[name]
        limits = {metric: limit for metric, limit in self.bar.items() if metric in OUTPUT_METRICS}
        if value.shape != want.shape and (limits or not self._size_depends_on_data(name)):
            return f"Output '{name}' has shape {show_shape(value.shape)}, not {show_shape(want.shape)}."
        if "max_relative_error" in limits:
            limits["max_relative_error"] = self._tolerance(name, case)
        for metric, limit in limits.items():
            if not meets(metric, figure := getattr(found, OUTPUT_METRICS[metric]), limit):
                if math.isinf(found.absolute):
                    return f"Output '{name}' and the source's differ in where they are NaN or infinite."
                if not is_float(want):
                    advice = WHOLE_NUMBER_ADVICE.format(self.variant) if self.variant != "float32" else ""
                    return f"Output '{name}' differs in {(value != want).sum()} of {want.size} values.{advice}"
                if self.reference.samples and (largest := self.reference.floors[name]) < SATURATED:
                    return (
                        f"Output '{name}' cannot be judged: {shortfall(metric, figure, limit)}, but the source's never "
                        f"exceeds {largest:.1g} on these samples. Give samples that it responds to."
                    )
                return f"Output '{name}' is wrong: {shortfall(metric, figure, limit)}."
        return None

    def _size_depends_on_data(self, name: str) -> bool:
        known = {size for info in self.reference.source.inputs for size in info.shape}
        shape = next(info.shape for info in self.reference.source.outputs if info.name == name)
        return any(isinstance(size, str) and size not in known for size in shape)

    def _is_rounding(self, case: Case, got: Tensors) -> bool:
        # Quantization's error is not rounding, and a limit that the user set is meant as it stands.
        required = self.reference.options.validation.require.get(self.variant, {})
        own = any(required[metric] != TOLERANCE for metric in required if metric in OUTPUT_METRICS)
        if self.variant != "float32" or own or not (noisy := self.reference.noisy):
            return False
        from runner.validate.rounding import PROBES, Mismatch

        pending = {
            name: Mismatch(value, case.want[name], self._tolerance(name, case), self.reference.floors[name])
            for name, value in got.items()
        }
        for _ in range(PROBES):
            with contextlib.suppress(RuntimeFailure):
                probe = self.reference.run(case.sample.feed, noisy)
                for name, mismatch in pending.items():
                    mismatch.observe(probe[name])
            if not (pending := {name: one for name, one in pending.items() if not one.is_rounding()}):
                return True
        return False

    @property
    def _is_held_to_own_noise(self) -> bool:
        return self.variant == "float32" and self.bar is ROUNDING_SOURCE_BAR

    def _compare_with_own_noise(self) -> None:
        if not (names := inexact_outputs(self._answered)) or not (dithered := self.reference.dithered):
            return
        with contextlib.suppress(RuntimeFailure):
            for name, excess in excess_noise(
                names, self._answered, lambda feed: self.reference.run(feed, dithered)
            ).items():
                raise CheckFailed(
                    f"Output '{name}' is wrong: its error is {excess:.0f} dB above what the source's own rounding of "
                    f"activations makes, and must be within {MARGIN_DB:g} dB."
                )
            self._is_within_own_noise = True

    def _compare_distributions(self, case: Case) -> None:
        self.random_outputs |= case.random
        got = [self._outputs(case) for _ in range(randomness.RUNS)]
        want = [self.reference.run(case.sample.feed) for _ in range(randomness.RUNS)]
        for name in sorted(case.random):
            if fault := randomness.distribution_fault([run[name] for run in got], [run[name] for run in want]):
                raise CheckFailed(f"Output '{name}' is random, and {fault}.")


def describe(case: Case) -> str:
    return f"{case.sample.name} ({show_sizes(case.sample.feed)})"
