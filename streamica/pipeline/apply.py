"""The pipeline that applies an earlier result, keeping its order, signs, scales and labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import isclose
from typing import Any

import numpy as np

from streamica.decomposition.input_identity import RunInput
from streamica.errors import UnusableRecordingError
from streamica.ica.arrays import Floats
from streamica.ica.density.scores import MAX_EFFECTIVE_SAMPLES, Scores
from streamica.pipeline.context import RunContext
from streamica.pipeline.execution.settings import Execution
from streamica.pipeline.options import Options
from streamica.pipeline.run import RunOutcome, run_pipeline
from streamica.pipeline.stages.initial_fit import InitialEstimate
from streamica.pipeline.stages.label import write_labels
from streamica.pipeline.stages.normalization import ComponentNormalization
from streamica.pipeline.stages.planning import plan_run
from streamica.pipeline.stages.smoothing import Totals
from streamica.pipeline.stages.summaries import Variables
from streamica.pipeline.stages.temporal_refinement import load_refinement
from streamica.pipeline.stages.tracking import smooth_and_refine, track_mixing
from streamica.pipeline.stages.whitening import Coordinates, compute_moments
from streamica.pipeline.stages.write import create_attributes, create_variables, write_result
from streamica_storage.recording import Recording
from streamica_storage.recording.channels import ChannelSelection
from streamica_storage.results.marks import lock_marks, read_marks, write_marks
from streamica_storage.results.metadata import RunWarning, WarningCode
from streamica_storage.results.result import Location, Result

# A block's matrix replaces the mean one if it reduces the mutual information by this much more, for
# each sample and component.
MIN_INFORMATION_GAIN_BITS = 0.02
MAX_CANDIDATE_BLOCKS = 5
MAX_COMPARISON_SAMPLES = 20_000
# Components that are this many times larger or smaller suggest another unit or gain.
MAX_SCALE_RATIO = 10.0


def apply_result(
    result: Result,
    source: Any,
    output: Location | None,
    options: Options,
    execution: Execution,
    *,
    adapt: bool,
) -> RunOutcome:
    """Run with the result's method and filters. Its --rate is used if a file declares none."""
    metadata = result.metadata
    stored_options = Options(**metadata.options)
    options = options.model_copy(
        update={
            "fun": stored_options.fun,
            "refine": stored_options.refine,
            "n_components": result.sizes["component"],
            "highpass": float(metadata.highpass),
            "lowpass": float(metadata.lowpass),
            "notch": float(metadata.notch),
            "variable": options.variable or stored_options.variable,
        }
    )
    if stored_options.rate:
        run_input = RunInput.open(source, sampling_rate=options.rate, variable=options.variable)
        if not run_input.concatenated.sampling_rate:
            options = options.model_copy(update={"rate": stored_options.rate})
    outcome = run_pipeline(source, output, options, execution, ApplyPipeline(result, adapt))
    if not read_marks(outcome.result).reviewed and (marks := read_marks(result)).reviewed:
        with lock_marks(outcome.result.store):
            if not read_marks(outcome.result).reviewed:
                write_marks(outcome.result, drop=marks.drop, keep=marks.keep)
    return outcome


@dataclass(frozen=True)
class ApplyPipeline:
    """The result to reuse, and whether its matrix may `adapt` to the new data."""

    result: Result
    adapt: bool

    @property
    def origin(self) -> tuple[Result, dict[str, Any]]:
        result = self.result
        return result, {"run": result.metadata.run, "fit": result.fit_id, "adapt": self.adapt}

    def select_channels(self, recording: Recording, options: Options) -> ChannelSelection:
        """Find the result's channels in a recording, by name."""
        result = self.result
        index_by_name = {channel.name: index for index, channel in enumerate(recording.channels)}
        units = dict(zip(result.channel.tolist(), result.channel_unit.tolist(), strict=True))
        if missing_names := [name for name in units if name not in index_by_name]:
            raise UnusableRecordingError(
                f"{recording.name} lacks {len(missing_names)} of the channels that were separated: "
                f"{', '.join(missing_names[:8])}. Give a recording with the same channels."
            )
        for name, expected_unit in units.items():
            unit = recording.channels[index_by_name[name]].unit
            if expected_unit and unit not in (expected_unit, ""):
                raise UnusableRecordingError(
                    f"{recording.name} has {name} in {unit}, but the result has it in "
                    f"{expected_unit}. Give a recording in the same units."
                )
        reference_indices = tuple(
            index_by_name[name] for name in result.metadata.reference_names if name in index_by_name
        )
        omission_reasons = {
            name: "not in the result that was applied"
            for name in index_by_name
            if name not in units
        }
        separated_indices = tuple(index_by_name[name] for name in units)
        return ChannelSelection(separated_indices, reference_indices, omission_reasons)

    def run_stages(self, context: RunContext) -> None:
        result = self.result
        planned = plan_run(context, omit_bad_channels=False)
        moments = compute_moments(context, planned)
        coordinates = Coordinates.from_result(result)
        refinement = load_refinement(result)
        candidates = [
            np.linalg.solve(refinement.matrix, matrix) for matrix in self._list_candidates()
        ]
        initializer = partial(_select_initial_estimate, candidates, load_scores(result))
        tracked = track_mixing(context, planned, moments, coordinates, initializer)
        initial_unmixing = refinement.matrix @ tracked.initial_fit.warm_start.unmixing
        totals, _ = smooth_and_refine(
            context,
            tracked,
            refinement=refinement,
            fixed_unmixing=None if self.adapt else initial_unmixing,
        )
        normalization = ComponentNormalization.create_identity(coordinates)
        variables = create_variables(context, tracked, totals, refinement, normalization)
        if not (self.adapt and totals.noise.any()):
            variables |= self._estimate_fixed_reliability(totals, variables["reliability"])
        if result.metadata.options.get("montage"):
            variables["channel_type"] = result.channel_type
            variables["channel_position"] = result.channel_position
        warnings = list(self._find_mismatches(context.recording, totals))
        attributes = create_attributes(context, tracked, refinement, warnings)
        attributes["applied"] = self.origin[1]
        write_result(context, tracked.fitted_blocks.plan, normalization, variables, attributes)
        labels = {name: result[name] for name in result if name.startswith("label")}
        write_labels(context, tracked.initial_fit, normalization, labels)

    def _list_candidates(self) -> list[Floats]:
        """Return the mean matrix and some blocks', since with change points the mean fits none."""
        result = self.result
        usable = np.flatnonzero(result.block_usable)
        positions = np.linspace(0, len(usable) - 1, min(len(usable), MAX_CANDIDATE_BLOCKS))
        blocks = np.unique(usable[positions.astype(int)])
        matrices = (result.read("unmixing", block) @ result.mean_mixing for block in blocks)
        return [np.eye(result.sizes["component"]), *matrices]

    def _estimate_fixed_reliability(self, totals: Totals, noise_db: Floats) -> Variables:
        """Return the interference that a fit of the new data finds, less that fit's own noise."""
        interference = totals.interference / totals.weight - 10 ** (noise_db / 10)
        reliability = 10 * np.log10(np.maximum(interference, 10 ** (self.result.reliability / 10)))
        return {"reliability": reliability, "identifiable": self.result.identifiable}

    def _find_mismatches(self, recording: Recording, totals: Totals) -> Iterator[RunWarning]:
        sampling_rate = recording.sampling_rate
        fitted_rate = self.result.sampling_rate
        if sampling_rate and fitted_rate and not isclose(sampling_rate, fitted_rate, rel_tol=0.01):
            yield RunWarning(
                WarningCode.SAMPLING_RATE_MISMATCH,
                f"{recording.name} has {sampling_rate:g} Hz, but the result was fitted at "
                f"{fitted_rate:g} Hz, and so to another band. Resample it, or use `separate`.",
            )
        scale = float(np.sqrt(np.median(totals.variances)))
        if not 1 / MAX_SCALE_RATIO < scale < MAX_SCALE_RATIO:
            yield RunWarning(
                WarningCode.SCALE_MISMATCH,
                f"The components of {recording.name} are {scale:.2g} times as large as the "
                "result's. Check that both recordings have the same unit and gain.",
            )


def load_scores(result: Result) -> Scores:
    if score := Options(**result.metadata.options).solver_settings.score:
        return Scores.from_function(score, result.sizes["component"])
    return Scores.from_terms(result.density, MAX_EFFECTIVE_SAMPLES / 5)


def _select_initial_estimate(
    matrices: Sequence[Floats], scores: Scores, values: Floats, whitener: Floats, *_: object
) -> InitialEstimate:
    """Select the first matrix, unless another makes the components clearly more independent."""
    from streamica.ica.measures import information_reduction  # Slow to import.

    n_components = len(whitener)
    n_samples = values.shape[1]
    best = 0
    if len(matrices) > 1 and n_samples >= 20 * n_components:
        sample = whitener @ values[:, :: -(-n_samples // MAX_COMPARISON_SAMPLES)]
        bits = np.array([information_reduction(matrix, sample) for matrix in matrices])
        bits[0] += MIN_INFORMATION_GAIN_BITS * n_components
        best = int(np.nan_to_num(bits, nan=-np.inf).argmax())
    return InitialEstimate(matrices[best], scores, float(n_samples), np.zeros(n_components))
