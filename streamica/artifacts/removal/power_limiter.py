"""The last step of cleaning: a correction is scaled back where it adds power to a channel.

A spatial filter that was fitted to typical data also responds to an electrode pop or a saturated
amplifier, and its subtraction then writes that event into other channels. Subtracting an
independent artifact lowers a window's power, so a clear rise identifies a wrong estimate.

Power is compared at about 1 to 35 Hz in overlapping windows of one second. EEG is compared in the
median reference, with the median as one more channel, so that the recording's reference hides no
change.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import minimum_filter1d, uniform_filter1d

from streamica.ica.arrays import Booleans, Floats, Integers
from streamica.preprocess.intervals import Intervals

# Block means at this rate have their first null between the two line frequencies.
ANALYSIS_RATE_HZ = 55.0
MIN_SAMPLING_RATE_HZ = 20.0
HIGHPASS_HALF_WIDTH_SECONDS = 0.6
HOP_SECONDS = 0.25
HOPS_PER_WINDOW = 4
MIN_CHANNELS_FOR_MEDIAN_REFERENCE = 3

# Output over input power at which the scaling starts, and at which it is complete. Below the
# first, a true artifact may have cancelled part of the signal by chance.
POWER_RATIO_RAMP = (1.5, 2.5)

# An interpolated channel below this fraction of the median channel's power held no signal, so that
# any prediction exceeds it.
DEAD_POWER_FRACTION = 0.05

# The high-pass, the window and the gain's smoothing together reach this far to either side.
MARGIN_SECONDS = 2 * HIGHPASS_HALF_WIDTH_SECONDS + 5 * HOP_SECONDS


@dataclass(frozen=True, kw_only=True)
class PowerLimiter:
    """Limits the corrections of one type of channel.

    Attributes
    ----------
    channel_indices : among the separated channels
    is_eeg : whether the channels share a reference electrode
    preserves_mean : whether they are in an average reference, which must stay true
    """

    channel_indices: Integers
    sampling_rate: float
    is_eeg: bool
    preserves_mean: bool

    @property
    def uses_median_reference(self) -> bool:
        return self.is_eeg and len(self.channel_indices) >= MIN_CHANNELS_FOR_MEDIAN_REFERENCE

    def limit(
        self, measured: Floats, cleaned: Floats, interpolated: Intervals, segment_offset: int
    ) -> None:
        """Scale back the corrections in `cleaned`, in place.

        Parameters
        ----------
        measured, cleaned : (n_channels, n_samples)
        interpolated : rows of (start, stop, channel), counted from their first sample
        segment_offset : index of their first sample in its segment, which anchors the windows
        """
        grid = _Grid(self.sampling_rate)
        first = -segment_offset % grid.hop
        if measured.shape[1] - first < grid.hop:
            return
        before = measured[self.channel_indices, first:]
        after = cleaned[self.channel_indices, first:]
        hop_centres = np.arange(0, before.shape[1], grid.hop) + grid.hop / 2
        is_interpolated = np.zeros((len(measured), len(hop_centres)), bool)
        for start, stop, channel in interpolated:
            first_hop = max(start - first, 0) // grid.hop
            is_interpolated[channel, first_hop : -((first - stop) // grid.hop)] = True
        gains = self._compute_gains(
            grid.filter_band(before),
            grid.filter_band(after),
            is_interpolated[self.channel_indices],
            grid,
        )
        is_limited = (gains < 1).any(axis=0)
        is_near = ~minimum_filter1d(~is_limited, 2 * (HOPS_PER_WINDOW + 1) + 1)
        for start, stop in (
            (Intervals.from_mask(is_near).bounds * grid.hop).clip(max=before.shape[1]).tolist()
        ):
            correction = self._analyse(after[:, start:stop]) - self._analyse(before[:, start:stop])
            # Slower content stays corrected: a varying gain would shift it into the band.
            correction -= _smooth(correction, HOPS_PER_WINDOW * grid.hop)
            sample_indices = np.arange(start, stop)
            correction *= [1 - np.interp(sample_indices, hop_centres, gain) for gain in gains]
            if self.uses_median_reference:
                correction = correction[:-1] + correction[-1]
            if self.preserves_mean:
                correction -= correction.mean(axis=0)
            cleaned[self.channel_indices, first + start : first + stop] -= correction

    def _analyse(self, samples: Floats) -> Floats:
        return _rereference(samples) if self.uses_median_reference else samples

    def _compute_gains(
        self, recorded: Floats, cleaned: Floats, is_interpolated: Booleans, grid: _Grid
    ) -> Floats:
        """Return the fraction of the correction that is applied, by analysed channel and hop."""
        before = self._analyse(recorded)
        change = self._analyse(cleaned) - before
        input_power = grid.sum_products(before, before)
        cross_power = grid.sum_products(before, change)
        change_power = grid.sum_products(change, change)

        # A channel that happens to be small in a window may rise to the median channel's power.
        floor = np.median(input_power[: len(recorded)], axis=0)
        output_power = input_power + 2 * cross_power + change_power
        ratio = output_power / (np.maximum(input_power, floor) + 1e-300)
        recorded_power = grid.sum_products(recorded, recorded)
        is_dead = recorded_power < DEAD_POWER_FRACTION * np.median(recorded_power, axis=0)
        ratio[: len(recorded)][is_dead & is_interpolated] = 0

        least_squares_gain = np.clip(-cross_power / (change_power + 1e-300), 0, 1)
        gains = 1 - np.interp(ratio, POWER_RATIO_RAMP, [0, 1]) * (1 - least_squares_gain)
        # A window's gain holds throughout that window.
        return np.asarray(minimum_filter1d(gains, HOPS_PER_WINDOW - 1, axis=1))


@dataclass(frozen=True)
class _Grid:
    """The decimation and the hops at a sampling rate."""

    sampling_rate: float

    @property
    def decimation(self) -> int:
        return max(round(self.sampling_rate / ANALYSIS_RATE_HZ), 1)

    @property
    def decimated_hop(self) -> int:
        return max(int(HOP_SECONDS * self.sampling_rate / self.decimation), 1)

    @property
    def hop(self) -> int:
        return self.decimation * self.decimated_hop

    def filter_band(self, samples: Floats) -> Floats:
        """Decimate by block means, and remove a trend (fourth order, −6 dB at 1 Hz)."""
        samples = np.pad(samples, ((0, 0), (0, -samples.shape[1] % self.hop)), "edge")
        blocks = samples.reshape(len(samples), -1, self.decimation)
        decimated = blocks @ np.full(self.decimation, 1 / self.decimation, samples.dtype)
        half_width = round(HIGHPASS_HALF_WIDTH_SECONDS * self.sampling_rate / self.decimation)
        for _ in range(2):
            decimated -= _smooth(decimated, half_width)
        return np.asarray(decimated)

    def sum_products(self, first: Floats, second: Floats) -> Floats:
        """Return the sum of products in a window around each hop of two decimated signals."""
        shape = len(first), -1, self.decimated_hop
        # Squares of MEG in tesla are too small for float32 to sum safely.
        sums = np.einsum("cht,cht->ch", first.reshape(shape), second.reshape(shape), dtype=float)
        padded = np.pad(sums, ((0, 0), (2, 2)), "symmetric")
        inner = padded[:, 1:-3] + padded[:, 2:-2] + padded[:, 3:-1]
        return np.asarray(inner + (padded[:, :-4] + padded[:, 4:]) / 2)


def _rereference(samples: Floats) -> Floats:
    """Subtract the median channel, and append it as the last row."""
    ordered = np.sort(np.ascontiguousarray(samples.T), axis=1)
    median = (ordered[:, (len(samples) - 1) // 2] + ordered[:, len(samples) // 2]) / 2
    return np.vstack([samples - median, median])


def _smooth(samples: Floats, half_width: int) -> Floats:
    """Convolve with a triangle."""
    box_length = half_width - 1 | 1
    smoothed = uniform_filter1d(samples, box_length, axis=1)
    return np.asarray(uniform_filter1d(smoothed, box_length, axis=1))
