"""One matrix for the whole recording, which refines the components by temporal structure."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streamica.ica.arrays import Floats, Integers
from streamica.ica.density.scores import Scores
from streamica.ica.kernels.tiled_samples import MapFunction
from streamica.ica.solver.fit import SolverSettings
from streamica.ica.solver.reliability import Reliability
from streamica.ica.solver.temporal_refinement import TemporalRefinement, fit_temporal_refinement
from streamica.ica.solver.time_frequency import MAX_WINDOW_SAMPLES
from streamica.pipeline.execution.runner import Runner
from streamica.pipeline.stages.fit import FittedBlocks
from streamica.pipeline.stages.smoothing import SmoothedBlocks
from streamica.preprocess.intervals import Intervals
from streamica.preprocess.signal import find_annotated_intervals
from streamica_storage.results.result import Result


def compute_refinement(
    smoothed: SmoothedBlocks, scores: Scores, settings: SolverSettings, runner: Runner
) -> TemporalRefinement:
    n_threads = runner.threads_per_single_task

    def fit_refinement() -> TemporalRefinement:
        with ThreadPoolExecutor(n_threads) as executor:
            read = _WindowReader(smoothed, executor.map)
            intervals = find_continuous_intervals(smoothed.fitted_blocks)
            return fit_temporal_refinement(read, intervals, scores, settings, executor.map)

    refinement = smoothed.fitted_blocks.checkpoints.load_or_compute(
        "refinement", TemporalRefinement, partial(runner.call, fit_refinement, stage="turn")
    )
    # Under drift, a block's matrix is estimated from fewer samples than the windows hold.
    quality = smoothed.quality
    n_blocks = smoothed.fitted_blocks.plan.n_blocks
    noise_fraction = float(np.median(quality.noise)) / (quality.block_noise + 1e-100)
    inflation = max(noise_fraction * n_blocks * refinement.n_samples / quality.weight, 1)
    reliability = refinement.reliability
    inflated_db = np.minimum(reliability.interference_db + 10 * np.log10(inflation), 0)
    return replace(refinement, reliability=Reliability(inflated_db, reliability.identifiable))


def load_refinement(result: Result) -> TemporalRefinement:
    """Return the refinement that a result's components include. Blocks are fitted without it."""
    n_components = result.sizes["component"]
    if not result.metadata.has_temporal_refinement:
        return TemporalRefinement.create_identity(n_components)
    matrix = np.linalg.inv(result.density_unmixing @ result.mean_mixing)
    is_refined = np.abs(matrix - np.diag(matrix.diagonal())).max(1) > 1e-6
    return TemporalRefinement(
        matrix, is_refined, Reliability(result.reliability, result.identifiable)
    )


def find_continuous_intervals(fitted_blocks: FittedBlocks) -> Integers:
    """Return the (start, stop) of the usable samples between exclusions and discontinuities."""
    signal = fitted_blocks.loader.signal
    plan = fitted_blocks.plan
    file_starts = [source_file.start for source_file in signal.recording.source_files]
    annotated = find_annotated_intervals(signal.recording, signal.skip_patterns)
    excluded = Intervals.concatenate([annotated, fitted_blocks.outcomes.excluded_intervals])
    return excluded.compute_complement(plan.n_samples, [*file_starts, *plan.change_points]).bounds


@dataclass(frozen=True)
class _WindowReader:
    """Unmixes windows, each with the smoothed matrix at its time."""

    smoothed: SmoothedBlocks
    map_function: MapFunction

    def __call__(self, starts: Integers, width: int) -> Floats:
        fitted_blocks = self.smoothed.fitted_blocks
        groups = _group_by_key(starts, starts // fitted_blocks.plan.read_chunk_samples)
        return np.concatenate(
            list(self.map_function(partial(self._read_group, width), groups)), axis=1
        )

    def _read_group(self, width: int, starts: Integers) -> Floats:
        fitted_blocks = self.smoothed.fitted_blocks
        first = int(starts[0])
        parts = []
        values = fitted_blocks.loader.signal.read(first, int(starts[-1]) + width).values
        range_indices = np.searchsorted(fitted_blocks.plan.change_points, starts, "right")
        for nearby_starts in _group_by_key(starts, starts // MAX_WINDOW_SAMPLES + range_indices):
            matrix = (
                self.smoothed.get_unmixing_at(int(nearby_starts.mean()) + width // 2)
                @ fitted_blocks.loader.whitening.matrix
            )
            selected = values.take(
                (nearby_starts[:, None] - first + np.arange(width)).ravel(), axis=1
            )
            parts.append((matrix @ np.nan_to_num(selected)).astype(np.float32))
        return np.hstack(parts).reshape(len(parts[0]), -1, width)


def _group_by_key(starts: Integers, keys: Integers) -> list[Integers]:
    return np.split(starts, np.flatnonzero(np.diff(keys)) + 1)
