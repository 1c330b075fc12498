"""The source model in onnxruntime, and the cases that every artifact made from it is checked on."""

import contextlib
import copy
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from runner.errors import ModelError, SourceError
from runner.options import ConvertOptions
from runner.results.records import TensorInfo
from runner.validate.data import Sample
from runner.validate.data.refitting import refitted
from runner.validate.difference import peak
from runner.validate.evidence import FAINT, Evidence, has_nan
from runner.validate.generate import STYLES, USUAL_STYLES, InputGenerator, Style
from runner.validate.randomness import Controls, variety, varying_outputs, zeroed, zeroings
from runner.validate.runtimes import Settings
from runner.validate.runtimes.session import RuntimeFailure, Session
from runner.validate.tensors import Sizes, Tensors, describe, show_shape, sizes_of

if TYPE_CHECKING:
    from runner.compiler import Program

ADVICE = "Give real inputs with --data, or ranges and values with --range and --value"
RUN_LIMIT_SECONDS = 600
"""A made-up input can make a loop endless."""


@dataclass(frozen=True)
class Source:
    """The ONNX model, and what the compiler has learnt about its inputs."""

    model: Path | bytes
    folder: Path
    """Where its external data is."""
    inputs: Sequence[TensorInfo]
    outputs: Sequence[TensorInfo]
    sizes: Sequence[Sizes]
    index_ranges: dict[str, tuple[int, int]] = field(default_factory=dict)
    is_random: bool = False
    original: tuple[str, Path] | None = None
    """A runtime and the model that this one was imported from. Its answers count, so that the import is checked too."""
    rounds: bool = False
    """Whether it has quantized activations."""
    larger_sizes: Callable[[], Sequence[Sizes]] = tuple

    @classmethod
    def of(cls, program: "Program", path: Path, original: tuple[str, Path] | None = None) -> Self:
        inputs, outputs = describe(program.inputs), describe(program.outputs)
        sizes, ranges = program.sample_shapes(), program.input_ranges()
        return cls(
            program.reference(),
            path.parent,
            inputs,
            outputs,
            sizes,
            ranges,
            program.is_random,
            original,
            program.rounds_activations,
            program.larger_shapes,
        )

    def generator(self, options: ConvertOptions) -> InputGenerator:
        return InputGenerator(self.inputs, options.inputs, self.index_ranges, options.validation.seed)


@dataclass(frozen=True)
class Case:
    """A sample with the reference's answer."""

    sample: Sample
    want: Tensors
    seconds: float
    random: frozenset[str] = frozenset()
    """The outputs that differ from run to run."""

    @property
    def time_limit(self) -> float:
        """An artifact that takes longer is taken to be in an endless loop."""
        return 60 + 1000 * self.seconds


class Reference:
    def __init__(self, source: Source, options: ConvertOptions, samples: Iterable[Sample] | None = None) -> None:
        self.source, self.options, self.samples = source, options, samples
        self.notes: dict[str, None] = {}
        self.latency_ms: float | None = None
        self._generator = source.generator(options)
        self._silencers: Controls = ()
        self._numbers = itertools.count()
        self._sessions = contextlib.ExitStack()
        self._optimizes = True
        try:
            self._session = self.open(source.model)
            self._original = self._open_original()
        except RuntimeFailure as failure:
            raise SourceError(
                f"The source cannot be loaded as a reference, so nothing was validated. {failure} "
                "Pass --no-validate to convert it unchecked."
            ) from None
        self.input_names = [info.name for info in self._session.inputs or ()]
        self.output_names = [info.name for info in self._session.outputs or ()]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._sessions.close()

    def open(self, model: Path | bytes) -> Session:
        """Load the source or a changed copy of it, until this reference is closed."""
        return self._sessions.enter_context(Session("onnx", model, self._settings(self._optimizes)))

    def _settings(self, optimize: bool) -> Settings:
        return Settings(optimize=optimize, weights_folder=self.source.folder.absolute())

    def _open_original(self) -> Session | None:
        return self._sessions.enter_context(Session(*self.source.original)) if self.source.original else None

    def _running(self) -> Session:
        """The source, loaded again if a sample has crashed its runtime."""
        if not (self._original or self._session).alive:
            self._session, self._original = self.open(self.source.model), self._open_original()
        return self._original or self._session

    def _runs_only_unoptimized(self, feeds: Iterable[Tensors]) -> bool:
        """onnxruntime's optimizer breaks some valid models. If so, it stays off from here on."""
        if self._original or not self._optimizes:
            return False
        runs = False
        with contextlib.suppress(RuntimeFailure), Session("onnx", self.source.model, self._settings(False)) as plain:
            for feed in feeds:
                with contextlib.suppress(RuntimeFailure):
                    runs = runs or bool(self.run(feed, plain))
        if runs:
            self._optimizes = False
            self._session = self.open(self.source.model)
            self.notes["onnxruntime runs the source only with its optimizer off."] = None
        return runs

    def run(self, feed: Tensors, session: Session | None = None) -> Tensors:
        values = (session or self._running()).run([feed[name] for name in self.input_names], RUN_LIMIT_SECONDS)
        if not all(isinstance(value, np.ndarray) and value.dtype != object for value in values):
            raise ModelError("The source has outputs that are not tensors of numbers, which cannot be compared.")
        return dict(zip(self.output_names, values, strict=True))

    def measure_latency(self, feed: Tensors) -> None:
        self.latency_ms = self.latency_ms or self._session.latency_ms([feed[name] for name in self.input_names])

    def cases(self, sizes: Sizes | None = None) -> Iterator[Case]:
        """The user's samples, streamed and of any size unless one is given; or else generated ones at each size."""
        if self.samples is None:
            yield from self._generated
            return
        for sample in self.samples:
            if sizes in (None, sizes_of(sample.feed)):
                yield self._real_case(sample)

    def _real_case(self, sample: Sample) -> Case:
        try:
            return self._answer(sample)
        except RuntimeFailure as failure:
            if self._runs_only_unoptimized([sample.feed]):
                return self._real_case(sample)
            raise ModelError(f"The source itself does not run on {sample.name}. {failure}") from None

    def refitted_cases(self, sizes: Sizes, count: int) -> Iterator[Case]:
        """The user's first samples, brought to these sizes, as far as the source runs on them."""
        for number, sample in enumerate(itertools.islice(self.samples or (), count)):
            try:
                case = self._answer(refitted(sample, sizes, self._generator, number))
            except RuntimeFailure:
                continue
            yield case

    def generated_at(self, all_sizes: Sequence[Sizes], count: int) -> list[Case]:
        """At least `count` generated cases, and at least one of each size that the source runs at."""
        cases, valid, failures = [], [], []
        for turn, sizes in enumerate(all_sizes):
            try:
                cases.append(self._usable_case(sizes, turn))
                valid.append(sizes)
            except ModelError as failure:
                sizes_were_asked_for = any(known.samples for known in self.options.shapes.dimensions.values())
                failures.append(sizes)
                if sizes_were_asked_for or len(failures) == len(all_sizes):
                    raise failure from None
        for sizes in failures:
            self.notes[f"Not validated at {show_all(sizes)}: the source does not run at that size."] = None
        cases += [self._usable_case(valid[turn % len(valid)], turn) for turn in range(len(cases), count)]
        return self._strengthened(cases, zip(STYLES * 2, itertools.cycle(valid), strict=False))

    @cached_property
    def floors(self) -> dict[str, float]:
        """The least scale of each output's errors: a sample that leaves it near zero borrows the scale of others."""
        peaks = {info.name: 0.0 if "float" in info.dtype else FAINT for info in self.source.outputs}
        for case in self.cases():
            peaks = {name: min(FAINT, max(seen, peak(case.want[name]))) for name, seen in peaks.items()}
            if min(peaks.values()) == FAINT:
                break
        return peaks

    @cached_property
    def noisy(self) -> Session | None:
        """A copy of the source that rounds differently in each run, if it rounds at all."""
        from runner.validate.onnx_graph import read_graph
        from runner.validate.rounding import add_noise

        if self.source.original:
            return None  # A faulty import would stray from the original in every run, and pass for noise.
        model = read_graph(self.source.model)
        with contextlib.suppress(RuntimeFailure):
            return self.open(model.SerializeToString()) if add_noise(model, dither=self.source.rounds) else None
        return None

    @cached_property
    def dithered(self) -> Session | None:
        """The noisy copy, if it shows how far the source's quantizers can move its outputs."""
        if not self.source.rounds:
            return None
        from runner.validate.onnx_graph import read_graph
        from runner.validate.rounding import has_quantizer

        return self.noisy if has_quantizer(read_graph(self.source.model)) else None

    @cached_property
    def fixed_outputs(self) -> set[str]:
        """The outputs that no input value can change."""
        from runner.validate.onnx_graph import dependent_names, read_graph

        free = {name for name in self.input_names if getattr(self.options.inputs.get(name), "value", None) is None}
        # With a value for every input, an output that stays flat may still be one that should not.
        free = free or {info.name for info in self.source.inputs if "float" in info.dtype}
        free -= {info.name for info in self.source.inputs if 0 in info.shape}
        always_empty = {info.name for info in self.source.outputs if 0 in info.shape}
        return always_empty | (set(self.output_names) - dependent_names(read_graph(self.source.model).graph, free))

    @cached_property
    def _generated(self) -> list[Case]:
        def larger() -> Iterator[tuple[Style, Sizes]]:
            """A detector may find nothing in a small picture, whatever it shows."""
            yield from ((style, sizes) for sizes in self.source.larger_sizes() for style in STYLES[:USUAL_STYLES])

        return self._strengthened(self.generated_at(self.source.sizes, self.options.validation.samples), larger())

    def _usable_case(self, sizes: Sizes, turn: int) -> Case:
        """A case in the first style that the source runs on, if possible one whose outputs are not NaN or all empty."""
        first = turn % USUAL_STYLES
        poor, failures = None, []
        for style in (STYLES[first], *STYLES[:first], *STYLES[first + 1 :]):
            try:
                case = self._case(sizes, style)
            except RuntimeFailure as failure:
                failures.append(failure)
                continue
            if any(values.size for values in case.want.values()) and not any(map(has_nan, case.want.values())):
                return case
            poor = poor or case
        if poor:
            return poor
        if self._runs_only_unoptimized(self._generator.feed(sizes, 0, style) for style in STYLES[:USUAL_STYLES]):
            return self._usable_case(sizes, turn)
        raise ModelError(
            f"The source does not run on generated inputs of {show_all(sizes)}, so nothing was validated. "
            f"{failures[0]} {ADVICE}."
        )

    def _strengthened(self, cases: list[Case], tries: Iterator[tuple[Style, Sizes]]) -> list[Case]:
        """Add cases for as long as some output has shown too little, keeping those that help."""
        evidence = Evidence()
        for case in cases:
            evidence.add(case.sample.feed, case.want)
        while evidence.weaknesses() and (attempt := next(tries, None)):
            style, sizes = attempt
            with contextlib.suppress(RuntimeFailure):
                case, trial = self._case(sizes, style), copy.deepcopy(evidence)
                trial.add(case.sample.feed, case.want)
                if trial.weaknesses() < evidence.weaknesses() and not any(map(has_nan, case.want.values())):
                    cases, evidence = [*cases, case], trial
        return cases

    def _case(self, sizes: Sizes, style: Style) -> Case:
        number = next(self._numbers)
        sample = Sample(f"generated sample {number + 1}", self._generator.feed(sizes, number, style))
        # A wild guess can ask a model for an enormous output, and must not take the machine's memory to find out.
        with self._running().memory_capped() if style not in STYLES[:USUAL_STYLES] else contextlib.nullcontext():
            case = self._answer(sample)
            return (self._silenced(sample) or case) if case.random else case

    def _silenced(self, sample: Sample) -> Case | None:
        """The sample with the fewest loose numbers zeroed that makes the model repeat itself."""
        for choices in [[self._silencers]] if self._silencers else zeroings(sample.feed, self.options.inputs):
            quiet = {}
            for choice in choices:
                with contextlib.suppress(RuntimeFailure):
                    if not (case := self._answer(replace(sample, feed=zeroed(sample.feed, choice)))).random:
                        quiet[choice] = case
            if quiet:
                # Zeroing a length or a gain silences the noise too, but leaves little else.
                self._silencers = max(quiet, key=lambda choice: variety(quiet[choice].want))
                self.notes["The model draws random numbers; it was checked on inputs that silence them."] = None
                return quiet[self._silencers]
        return None

    def _answer(self, sample: Sample) -> Case:
        start = time.perf_counter()
        want = self.run(sample.feed)
        seconds = time.perf_counter() - start
        random = varying_outputs(self.run, sample.feed, want) if self.source.is_random else frozenset()
        return Case(sample, want, seconds, random)


def show_all(sizes: Sizes) -> str:
    return ", ".join(f"{name} {show_shape(shape)}" for name, shape in sizes.items())
