"""`compare` and `assert_conforms`: comparison of a model's results across runtimes."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple, TypedDict, Unpack

import numpy as np

from bridge.conformance import divergence
from bridge.conformance.differences import find_differences, find_inconclusive_reason
from bridge.conformance.input_generation import generate_example_cases
from bridge.conformance.input_modules import Case
from bridge.conformance.model_under_test import (
    Inputs,
    Libraries,
    ModelUnderTest,
    open_model,
    open_model_under_test,
    require_cases,
    resolve_library_paths,
)
from bridge.conformance.normalization import normalize_result
from bridge.conformance.recordings import Recording, read_recording, write_recording
from bridge.conformance.report import Comparison, Report
from bridge.conformance.runtimes import Job, Run, Runtime, find_runtime, get_runtime_precision
from bridge.conformance.tolerances import Tolerance, get_narrowest_dtype
from bridge.errors import BridgeValueError, ConformanceError
from bridge.formats.files import FilePath
from bridge.formats.model_input import Source
from bridge.schema.precisions import DEFAULT_PRECISION
from bridge.worker.client import validate_timeout

_RANDOM_OPERATORS = re.compile(
    r"rand|dropout|bernoulli|multinomial|::normal|uniform|poisson|exponential|rrelu"
)
_MODE_DEPENDENT_OPERATORS = re.compile(r"dropout|batch_norm|rrelu")
_EXACT = Tolerance(0, 0)


class Options(TypedDict, total=False):
    runtimes: Sequence[str] | None
    method: str
    rtol: float | None
    atol: float | None
    reference: Source | None
    save: FilePath | None
    against: FilePath | None
    locate: bool
    timeout: float | None
    libraries: Libraries


def compare(model: Source, cases: Iterable[Case] | None = None, **options: Unpack[Options]) -> Report:
    """Run `cases`, in order, in each of `runtimes`, and compare the results with those of the first runtime.

    Args:
        model: A TorchScript file or an export. torch runs an export directly; the others run its translation.
        cases: One tuple of positional arguments or dict of keyword arguments per call. Defaults to the cases
            in `against`, or else to one seeded case with the input shapes stored in `model`.
        runtimes: Names of the form `torch`, `torch@PYTHON`, `java`, `java@VERSION`, `java@CLASSPATH`,
            `bridge`, `optimized` or `optimized@PRECISION`. Defaults to `torch` and `java`.
        method: The name of the method to call. Defaults to `forward`.
        rtol, atol: Elements agree if their absolute error is at most `atol + rtol * |expected|`. The defaults
            depend on the dtype and on the local scale of each element.
        reference: A model file that the first runtime runs instead of `model`.
        save: The path of a recording to write, with the cases and the outputs of the first runtime.
        against: The path of a recording whose outputs are the reference for all of `runtimes`.
        locate: Whether to search for the first diverging operator, which takes two additional runs.
        timeout: The timeout for each runtime, in seconds.
        libraries: Shared libraries of custom operators, which every runtime loads first.

    Returns:
        The report. A mismatch or a failure in a runtime is reported in its `verdict`, and is not raised.

    Raises:
        TypeError: `cases` is empty or does not match the signature of `method`.
        ValueError: An option is invalid, or `against` is not a recording of `cases` and `method`.
        SetupError: A runtime is unavailable.
        UnsupportedModelError: `model` cannot be loaded, or returns a value that cannot be compared.
    """
    case_list = None if cases is None else require_cases(cases)
    return compare_with_case_factory(model, lambda tested_model: case_list, **options)


def assert_conforms(model: Source, cases: Iterable[Case] | None = None, **options: Unpack[Options]) -> Report:
    """Call `compare` with the same arguments, and return its report if the runtimes agree.

    Raises:
        ConformanceError: The verdict is not "agree". This is an AssertionError that contains the report.
    """
    __tracebackhide__ = True
    report = compare(model, cases, **options)
    if not report.ok:
        raise ConformanceError(report)
    return report


class _Execution(NamedTuple):
    """A job and the runtime that executes it."""

    tested_model: ModelUnderTest
    runtime: Runtime
    job: Job

    @classmethod
    def from_runtime(
        cls, tested_model: ModelUnderTest, runtime: Runtime, inputs: Inputs, timeout: float | None
    ) -> _Execution:
        export = tested_model.file.path if tested_model.file.is_export else None
        return cls(
            tested_model, runtime, Job(tested_model, tested_model.file.script, inputs, timeout, export)
        )

    def run(self) -> Run:
        return self.runtime.run(self.job, self.tested_model.file.create_directory())


def compare_with_case_factory(
    model: Source,
    case_factory: Callable[[ModelUnderTest], list[Case] | None],
    *,
    runtimes: Sequence[str] | None = None,
    method: str = "",
    rtol: float | None = None,
    atol: float | None = None,
    reference: Source | None = None,
    save: FilePath | None = None,
    against: FilePath | None = None,
    locate: bool = True,
    timeout: float | None = None,
    libraries: Libraries = (),
    precision: str = DEFAULT_PRECISION.name,
) -> Report:
    """Run `compare` on the cases that `case_factory` returns for the loaded model, whose schema it can read.

    `precision` is the precision that `model` was optimized for, which can differ from its weights' dtype.
    """
    tolerance, timeout = Tolerance(rtol, atol), validate_timeout(timeout)
    if against is not None and (reference is not None or save is not None):
        raise BridgeValueError(
            "`against` cannot be combined with `reference` or `save`: the recording is the reference"
        )
    recording = None if against is None else read_recording(against)
    selected_runtimes = _select_runtimes(runtimes, recording, is_saving=save is not None)
    method = method or (recording.method if recording else "forward")
    with ExitStack() as stack:
        tested_model = original = stack.enter_context(
            open_model_under_test(model, method, resolve_library_paths(libraries))
        )
        if reference is not None:
            file = stack.enter_context(open_model(reference))
            original = ModelUnderTest(file, method, tested_model.worker, tested_model.libraries)
        inputs = _prepare_inputs(original, case_factory(original), recording)
        if original is not tested_model:
            tested_model.require_signature(original.schema)
        if recording:
            reference_execution, expected = None, recording.run
        else:
            reference_execution = _Execution.from_runtime(original, selected_runtimes.pop(0), inputs, timeout)
            expected = reference_execution.run()
            expected.runtime += "" if reference is None else f" on {original.file.display_name}"
        if save is not None and not expected.error:
            write_recording(
                save, Recording(method, inputs.cases, expected, original.compute_weight_checksums())
            )
        executions = [
            _Execution.from_runtime(tested_model, runtime, inputs, timeout) for runtime in selected_runtimes
        ]
        reference_precision = get_narrowest_dtype(
            original.file.precision, get_runtime_precision(expected.runtime)
        )
        precisions = [
            get_narrowest_dtype(precision, tested_model.file.precision, get_runtime_precision(runtime.name))
            for runtime in selected_runtimes
        ]
        tolerances = [replace(tolerance, precisions=(reference_precision, name)) for name in precisions]
        comparisons = [
            _compare_runs(expected, execution.run(), run_tolerance)
            for execution, run_tolerance in zip(executions, tolerances, strict=True)
        ]
        report = Report(tested_model.file.display_name, method, len(inputs.cases), expected, comparisons)
        report.inconclusive_reason = _find_inconclusive_reason(report)
        for comparison, name in zip(comparisons, precisions, strict=True):
            if rtol is None and (narrowest := get_narrowest_dtype(reference_precision, name)) != "float32":
                comparison.notes.append(f"Using the default tolerance for {narrowest}, the compute dtype.")
        if not report.ok and (recording or reference is not None):
            checksums = recording.weight_checksums if recording else original.compute_weight_checksums()
            _report_changed_weights(report, checksums, tested_model)
        _diagnose_mismatches(report, reference_execution, executions, tolerances, locate)
        return report


def _select_runtimes(
    names: Sequence[str] | None, recording: Recording | None, *, is_saving: bool
) -> list[Runtime]:
    if names is None:
        names = ["java"] if recording else ["torch", "java"]
    names = [names] if isinstance(names, str) else list(names)
    if len(names) < (1 if recording or is_saving else 2):
        raise BridgeValueError(f"invalid runtimes {names}: too few to compare; add a runtime, such as 'java'")
    return list(map(find_runtime, names))


def _prepare_inputs(
    tested_model: ModelUnderTest, cases: list[Case] | None, recording: Recording | None
) -> Inputs:
    if recording is None:
        return tested_model.prepare_inputs(
            cases
            or generate_example_cases(tested_model.file, tested_model.schema, 1, np.random.default_rng(0))
        )
    inputs = tested_model.prepare_inputs(cases or recording.cases)
    saved, requested = normalize_result([recording.cases, inputs.cases])
    has_same_cases = not any(difference.differs for difference in find_differences(saved, requested, _EXACT))
    if not has_same_cases or recording.method != tested_model.method:
        raise BridgeValueError(
            "`cases` or `method` differs from the recording in `against`; omit both to use the stored values"
        )
    return inputs


def _compare_runs(expected: Run, actual: Run, tolerance: Tolerance) -> Comparison:
    pairs = enumerate(zip(expected.outputs, actual.outputs, strict=False), 1)
    differences = [
        difference
        for case, (left, right) in pairs
        for difference in find_differences(left, right, tolerance, case)
    ]
    return Comparison(actual, differences)


def _find_inconclusive_reason(report: Report) -> str | None:
    reference = report.reference
    runs = [reference, *(comparison.run for comparison in report.comparisons)]
    if any(run.error for run in runs) or any(comparison.differs for comparison in report.comparisons):
        return None
    for run in runs:
        if len(run.outputs) != report.cases:
            return f"{run.runtime} returned outputs for {len(run.outputs)} of {report.cases} cases."
    # Without a mismatch, every runtime has its NaNs and empty outputs where the reference does.
    comparison = report.comparisons[0] if report.comparisons else _compare_runs(reference, reference, _EXACT)
    return find_inconclusive_reason(comparison.differences)


def _report_changed_weights(report: Report, expected: dict[str, int], tested_model: ModelUnderTest) -> None:
    actual = tested_model.compute_weight_checksums()
    if changed := [name for name, checksum in expected.items() if actual.get(name, checksum) != checksum]:
        suffix = f" and {len(changed) - 5} more" if len(changed) > 5 else ""
        report.notes.append(f"Weights that differ from the reference: {', '.join(changed[:5])}{suffix}.")


def _diagnose_mismatches(
    report: Report,
    reference_execution: _Execution | None,
    executions: list[_Execution],
    tolerances: list[Tolerance],
    locate: bool,
) -> None:
    """Detect a nondeterministic model, or else locate the divergence of each runtime if `locate` is set."""
    differing = [
        (execution, comparison, tolerance)
        for execution, comparison, tolerance in zip(executions, report.comparisons, tolerances, strict=True)
        if comparison.differs
    ]
    for file in dict.fromkeys(
        execution.tested_model.file for execution in (reference_execution, *executions) if execution
    ):
        if file.inspection.training and any(map(_MODE_DEPENDENT_OPERATORS.search, file.inspection.operators)):
            report.notes.append(
                f"{file.display_name} was saved in training mode. Call eval() before saving it."
            )
    if not differing:
        return
    # Rerun each model file once.
    reruns = {
        execution.tested_model: (execution, comparison.run, tolerance)
        for execution, comparison, tolerance in reversed(differing)
    }
    if reference_execution:
        reruns[reference_execution.tested_model] = (reference_execution, report.reference, differing[0][2])
    for execution, run, tolerance in reruns.values():
        if _compare_runs(run, execution.run(), tolerance).differs:
            report.random = True
            report.notes.append(f"{run.runtime} is nondeterministic: two runs returned different results.")
            if random_operators := ", ".join(
                filter(_RANDOM_OPERATORS.search, execution.tested_model.file.inspection.operators)
            ):
                report.notes.append(f"Random operators in the model: {random_operators}.")
            return
    if locate and reference_execution:
        for execution, comparison, tolerance in differing:
            _locate_divergence(comparison, reference_execution, execution, tolerance)


def _locate_divergence(
    comparison: Comparison, reference_execution: _Execution, execution: _Execution, tolerance: Tolerance
) -> None:
    case = next(difference.case for difference in comparison.differences if difference.differs)
    try:
        with (
            divergence.record_trace(reference_execution.runtime, reference_execution.job, case) as expected,
            divergence.record_trace(execution.runtime, execution.job, case) as actual,
        ):
            comparison.divergence = divergence.find_first_divergence(expected, actual, tolerance)
    except divergence.DivergenceSearchError as reason:
        comparison.notes.append(f"Cannot locate the divergence: {reason}")
        return
    if comparison.divergence is None:
        comparison.notes.append(
            f"No operator diverges in the instrumented runs. {_suggest_cause(reference_execution, execution)}"
        )


def _suggest_cause(reference_execution: _Execution, execution: _Execution) -> str:
    if any(
        item.job.export and item.runtime.name.startswith("torch") for item in (reference_execution, execution)
    ):
        return "Both ran the translation, which may differ from the export."
    if any(item.runtime.name.startswith("optimized") for item in (reference_execution, execution)):
        return "Instrumentation disables operator fusion, so a fusion may be the cause."
    return "Possible causes: rounding, a non-tensor value, or a hook, which Java's `forward` does not run."
