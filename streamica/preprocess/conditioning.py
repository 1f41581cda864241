"""Conditioning of dead and coarsely quantized channels, so that a block can still be fitted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from streamica.ica.arrays import Booleans, Floats, Integers
from streamica.preprocess.bad_channels.interpolation import fit_weights_from_mixing
from streamica.preprocess.intervals import ExclusionReason, Intervals
from streamica.preprocess.signal import SignalChunk

# If more of a dead channel's variance is unpredictable, a source is lost with the channel, and the
# fit would spend a component on it.
MAX_UNPREDICTABLE_FRACTION = 0.02


def iter_missing_channels(
    excluded_intervals: Intervals, n_channels: int
) -> Iterator[tuple[slice, Booleans]]:
    """Yield each interval in which the same channels are dead or bad, with their mask."""
    for start, stop, is_missing in zip(
        *_split_by_missing_channels(excluded_intervals, n_channels), strict=True
    ):
        yield slice(int(start), int(stop)), is_missing


def compute_lost_variance(mixing: Floats, excluded_intervals: Intervals, length: int) -> Floats:
    """Return the fraction of each component's variance that is lost with dead channels.

    Parameters
    ----------
    mixing : (channel, component), of uncorrelated components with unit variance
    """
    starts, stops, masks = _split_by_missing_channels(excluded_intervals, len(mixing))
    masks, mask_indices = np.unique(masks, axis=0, return_inverse=True)
    normalized = mixing / (np.linalg.norm(mixing, axis=1)[:, None] + 1e-300)
    lost_fractions = np.zeros(mixing.shape[1])
    for is_missing, size in zip(masks, np.bincount(mask_indices, stops - starts), strict=True):
        lost_fractions += (
            size
            / length
            * (1 - np.diag(np.linalg.pinv(normalized[~is_missing]) @ normalized[~is_missing]))
        )
    return lost_fractions.clip(0)


def _split_by_missing_channels(
    excluded_intervals: Intervals, n_channels: int
) -> tuple[Integers, Integers, Booleans]:
    """Return the starts, stops and (interval, channel) masks of intervals with dead channels."""
    channel_intervals = excluded_intervals[excluded_intervals.is_single_channel]
    edges = np.unique(channel_intervals.bounds)
    changes = np.zeros((len(edges), n_channels), np.int8)
    np.add.at(
        changes,
        (np.searchsorted(edges, channel_intervals.bounds), channel_intervals.channels[:, None]),
        [1, -1],
    )
    is_missing = changes.cumsum(0, np.int8)[:-1] > 0
    indices = np.flatnonzero(is_missing.any(1))
    return edges[indices], edges[indices + 1], is_missing[indices]


def add_dither(values: Floats, steps: Floats, rng: np.random.Generator) -> None:
    """Dither channels of few levels in place, or the fit would treat their lattice as a source."""
    for channel in np.flatnonzero(steps):
        values[channel] += steps[channel] * (rng.random(values.shape[1], np.float32) - 0.5)


@dataclass(frozen=True)
class BlockConditioner:
    """Modifies samples for a block's fit only. The stored sources use the unmodified samples.

    Attributes
    ----------
    dither_steps : the quantization step of each coarse channel; 0 for the others
    mixing : for the interpolation of dead channels, or None to exclude their intervals
    """

    dither_steps: Floats
    mixing: Floats | None
    channel_types: Sequence[str]
    random_seed: int

    def __call__(self, chunk: SignalChunk, start: int) -> SignalChunk:
        rng = np.random.default_rng([self.random_seed, start])
        values = chunk.values
        add_dither(values, self.dither_steps, rng)
        if self.mixing is None:
            return chunk
        excluded_intervals = [chunk.excluded_intervals[~chunk.excluded_intervals.is_single_channel]]
        is_valid = excluded_intervals[0].count_coverage(values.shape[1]) == 0
        for samples, is_missing in iter_missing_channels(chunk.excluded_intervals, len(values)):
            validation_samples = values[:, samples][:, is_valid[samples]]
            weights = fit_weights_from_mixing(
                self.mixing, is_missing, validation_samples, self.channel_types
            )
            residual_factor = np.linalg.qr((self.mixing[is_missing] - weights @ self.mixing).T).R.T
            if np.any(
                np.sum(residual_factor**2, 1)
                > MAX_UNPREDICTABLE_FRACTION * np.sum(self.mixing[is_missing] ** 2, 1)
            ):
                excluded_intervals.append(
                    Intervals.from_bounds(
                        [samples.start, samples.stop], ExclusionReason.DEAD_CHANNEL
                    )
                )
                continue
            # Gaussian noise in place of the unpredictable part preserves the rank, and attracts no
            # component.
            noise = rng.normal(size=(residual_factor.shape[1], samples.stop - samples.start))
            values[is_missing, samples] = (
                weights[:, ~is_missing] @ values[~is_missing, samples] + residual_factor @ noise
            )
        return SignalChunk(values, Intervals.concatenate(excluded_intervals))
