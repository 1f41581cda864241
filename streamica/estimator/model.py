"""The estimator's fitted state: from one (channel, time) array, then updated by each block."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from streamica.errors import UnusableRecordingError
from streamica.ica.arrays import Floats
from streamica.ica.density.mggd import MGGD
from streamica.ica.density.scores import Scores
from streamica.ica.geometry import order_by_strength
from streamica.ica.kernels.score_statistics import accumulate_score_statistics
from streamica.ica.outliers import are_source_tails
from streamica.ica.solver.fit import DIVERGENCE_TOLERANCE_NATS, IcaFit, SolverSettings
from streamica.ica.solver.input_preparation import PreparedInput
from streamica.ica.solver.reliability import (
    Reliability,
    estimate_reliability,
    estimate_tracked_reliability,
)
from streamica.ica.solver.temporal_refinement import TemporalRefinement, fit_temporal_refinement
from streamica.ica.tracking.state import WarmStart
from streamica.ica.tracking.tracker import Tracker
from streamica.ica.whitening import Moments, Whitening
from streamica.preprocess.blocks import BlockLoader
from streamica.preprocess.channel_statistics import STATISTICS_SAMPLES, estimate_preprocessing
from streamica.preprocess.preprocessing import Preprocessing
from streamica.preprocess.signal import Signal
from streamica_storage.formats.arrays.matrix import MatrixReader
from streamica_storage.recording import Channel, Recording, SourceFile


@dataclass(frozen=True)
class Model:
    """An unmixing matrix for whitened samples, with its scores and reliability.

    Attributes
    ----------
    source_norm : the L2 norm of a unit-variance source in the first fit, by which scikit-learn's
        whitening is smaller
    mean : of the samples including transients, as in scikit-learn
    moments : of all fitted samples
    initial_size : the first fit's effective number of independent samples
    refinement : from the components that blocks are fitted in to the temporally refined ones
    basis : (feature, channel), orthonormal, if the features outnumber the samples
    tracker, preprocessing : the state of `partial_fit`, once it has fitted a block
    """

    whitening: Whitening
    source_norm: float
    mean: Floats
    moments: Moments
    unmixing: Floats
    scores: Scores
    reliability: Reliability
    n_iter: int
    converged: bool
    initial_size: float
    refinement: TemporalRefinement
    basis: Floats | None = None
    tracker: Tracker | None = None
    preprocessing: Preprocessing | None = None

    @classmethod
    def from_fit(
        cls, fit: IcaFit, whitening: Whitening, prepared: PreparedInput, *, refined: bool
    ) -> Self:
        moments = Moments.from_samples(prepared.samples)
        reliability = estimate_reliability(
            fit.gradient, None if refined and fit.converged else fit.unmixing
        )
        state = fit.unmixing, fit.scores, reliability, fit.n_iter, fit.converged
        return cls(
            whitening,
            moments.n_samples**0.5,
            prepared.mean,
            moments,
            *state,
            fit.gradient.n_effective,
            TemporalRefinement.create_identity(len(fit.unmixing)),
        )

    def refine_temporally(self, prepared: PreparedInput, settings: SolverSettings) -> Self:
        """Refine the components by their temporal structure, if they have any."""
        read = partial(prepared.unmix_windows, self.unmixing @ self.whitening.matrix)
        refinement = fit_temporal_refinement(
            read,
            prepared.contiguous_intervals,
            self.scores,
            settings,
            prepared.samples.map_function,
        )
        if not refinement.is_autocorrelated.any():
            return self
        whitened = prepared.samples.with_projection(self.whitening.matrix)
        unmixing = whitened.normalize_rows(refinement.matrix @ self.unmixing)
        bin_probabilities = accumulate_score_statistics(
            whitened, unmixing, self.scores.table
        ).bin_probabilities
        n_effective = self.initial_size
        return replace(
            self,
            unmixing=unmixing,
            scores=self.scores.refit_if_needed(
                bin_probabilities,
                n_effective,
                divergence_tolerance=DIVERGENCE_TOLERANCE_NATS,
                map_function=whitened.map_function,
            ),
            reliability=refinement.merge_reliability(self.reliability),
            n_iter=min(self.n_iter + refinement.n_iter, settings.max_iter),
            converged=self.converged and refinement.converged,
            refinement=replace(refinement, matrix=unmixing @ np.linalg.inv(self.unmixing)),
        )

    @cached_property
    def mixing(self) -> Floats:
        return self.expand_to_features(
            self.whitening.dewhitening_matrix @ np.linalg.inv(self.unmixing)
        )

    def expand_to_features(self, columns: Floats) -> Floats:
        return columns if self.basis is None else self.basis @ columns

    @property
    def densities(self) -> list[MGGD] | None:
        if not self.scores.terms.any():
            return None
        return [MGGD(terms) for terms in self.scores.terms]

    def explains_transients(self, transients: Floats) -> bool:
        """Whether the excluded transients are only the largest values of the sources."""
        is_sparse_fit = self.scores.terms.any() and not self.scores.is_adaptive
        centred = transients - self.moments.mean[:, None]
        return bool(is_sparse_fit) or are_source_tails(
            self.unmixing @ self.whitening.matrix @ centred
        )

    def reset_moments(self) -> Self:
        """Keep the matrices but discard the moments, whose samples are passed again as the first
        block.
        """
        return replace(self, moments=Moments(0, self.mean, 0 * self.moments.scatter))

    def order_components(self) -> Self:
        """Sort by decreasing variance, and make each topography's largest entry positive."""
        order, signs = order_by_strength(self.mixing, np.sum(self.mixing**2, axis=0))
        return replace(
            self,
            unmixing=signs[:, None] * self.unmixing[order],
            scores=self.scores.reorder_components(order, signs),
            reliability=self.reliability[order],
            refinement=self.refinement.reorder_components(order, signs),
        )

    def fit_next_block(
        self, block: Floats, settings: SolverSettings, *, expected_block_samples: int
    ) -> Self:
        """Fit the next block and smooth it with the earlier ones. Order, sign and scale are
        preserved.
        """
        if not (signal := _wrap_block(block, self.preprocessing)):
            return self
        preprocessing = signal.preprocessing
        loaded = BlockLoader(signal, self.whitening).load_block(0, block.shape[1])
        unrefined = np.linalg.solve(self.refinement.matrix, self.unmixing)
        create_warm_start = partial(
            WarmStart.from_unmixing, unrefined, self.scores, self.whitening.dewhitening_matrix
        )
        tracker = self.tracker or Tracker.from_warm_start(
            create_warm_start(preprocessing.scales), expected_block_samples
        )
        tracker = tracker.fit_streaming_block(loaded.samples, settings)[0]
        fits = tracker.fits
        updated = replace(self, tracker=tracker, preprocessing=preprocessing)
        if not fits.is_fitted[-1]:
            return updated
        smoothed = tracker.smooth_latest_block()
        sizes = np.median(fits.effective_sizes[fits.is_fitted], axis=0)
        reliability = estimate_tracked_reliability(
            np.median(fits.excess_information[fits.is_fitted], axis=0),
            sizes / np.maximum(smoothed.noise_fraction[0], 1 / len(fits)),
            initial_size=self.initial_size,
            block_size=float(np.median(sizes)),
            total_size=self.moments.n_samples + loaded.samples.n_samples,
        )
        moments = Moments.from_samples(loaded.samples)
        moments = self.moments + replace(moments, mean=moments.mean + preprocessing.offsets[0])
        return replace(
            updated,
            mean=moments.mean,
            moments=moments,
            unmixing=self.refinement.matrix @ smoothed.unmixing[0],
            scores=tracker.warm_start.scores,
            reliability=self.refinement.merge_reliability(reliability),
            n_iter=int(fits.n_iter[-1]),
            converged=bool(fits.converged[-1]),
        )


def _wrap_block(block: Floats, preprocessing: Preprocessing | None) -> Signal | None:
    """Wrap a block as an unfiltered signal. The first block that is not flat sets the
    preprocessing.
    """
    channel_indices = range(len(block))
    length = block.shape[1]
    recording = Recording(
        name="X",
        channels=tuple(Channel(str(index)) for index in channel_indices),
        source_files=(SourceFile("", 0, length),),
        sampling_rate=None,
        reader=MatrixReader(block),
        fingerprint="",
    )
    if preprocessing:
        return Signal(recording, preprocessing).adapt_transient_thresholds(
            0, min(length, STATISTICS_SAMPLES)
        )
    try:
        statistics = estimate_preprocessing(
            recording, channel_indices, highpass=0, notch=0, omit_bad_channels=False
        )
    except UnusableRecordingError:
        return None
    return Signal(recording, statistics.preprocessing)
