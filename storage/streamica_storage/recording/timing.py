"""The sampling rate, gaps and clock jumps that timestamps imply."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

SECONDS_PER_UNIT = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "µs", "μs", "usec", "micros", "microsecond", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nanosecond", "nanoseconds"), 1e-9),
    **dict.fromkeys(("min", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hour", "hours"), 3600.0),
    **dict.fromkeys(("day", "days"), 86400.0),
}
SAMPLING_RATE_NAMES = (
    *("sampling_rate", "sample_rate", "samplerate", "sampling_frequency", "samplingfrequency"),
    *("sfreq", "srate", "fs", "rate", "fsample", "samplingrate"),
)
SECONDS_PER_DAY = 86_400


@dataclass
class Clock:
    """Accumulates the gaps and jumps in consecutive batches of timestamps.

    Attributes
    ----------
    is_regular : whether the timestamps are regular enough that a longer step implies missing
        samples
    jumps : the samples at which the clock jumped, and which are kept contiguous
    n_samples : so far, including missing samples
    """

    seconds_per_unit: float
    sampling_rate: float
    is_regular: bool
    jumps: list[int] = field(default_factory=list)
    n_samples: int = 0
    _last_timestamp: Any = None
    _n_timestamps: int = 0

    @classmethod
    def from_timestamps(cls, timestamps: NDArray[Any], unit: float, sampling_rate: float) -> Self:
        steps = np.diff(timestamps) * unit * sampling_rate
        return cls(
            unit, sampling_rate, is_regular=bool(steps.min() > 0.5 and np.mean(steps < 1.5) > 0.99)
        )

    def count_missing_samples(self, timestamps: NDArray[Any]) -> NDArray[np.int64]:
        """Return the number of missing samples before each of the next timestamps."""
        last = timestamps[0] if self._last_timestamp is None else self._last_timestamp
        steps = np.nan_to_num(np.diff(timestamps, prepend=last)) * self.seconds_per_unit
        steps[abs(steps + SECONDS_PER_DAY) < 3600] += SECONDS_PER_DAY
        if timestamps.dtype == np.float32:  # Late stamps may be coarser than a sample.
            steps[
                steps
                < 1 / self.sampling_rate + 2 * self.seconds_per_unit * np.spacing(abs(timestamps))
            ] = 0
        self._last_timestamp = timestamps[-1]
        self._n_timestamps = self._n_timestamps + len(timestamps)
        missing_counts = (
            np.maximum(np.rint(steps * self.sampling_rate) - 1, 0) * self.is_regular
        ).astype(np.int64)
        # A clock adjustment or a typing error must not fill the disk with NaN.
        missing_counts[np.cumsum(missing_counts) > 10 * self._n_timestamps] = 0
        sample_indices = self.n_samples + np.cumsum(missing_counts + 1) - 1
        self.jumps += sample_indices[
            (abs(steps) > max(1, 8 / self.sampling_rate)) & (missing_counts == 0)
        ].tolist()
        self.n_samples = int(sample_indices[-1]) + 1
        return np.asarray(missing_counts)

    def get_warnings(self) -> list[str]:
        message = (
            f"jumps in time ({len(self.jumps)}×). It is read end to end, and filtered in parts."
        )
        return [message] if self.jumps else []


def estimate_sampling_rate(seconds: NDArray[np.float64]) -> float | None:
    """Return the rate of stamps that may be rounded, jittered or broken by pauses.

    The median over long lags ignores pauses and averages jitter away. Of the rates that the
    stamps allow, the one with the fewest digits is taken: 256, not 255.9987.
    """
    lag = max(len(seconds) // 8, 1)
    elapsed = seconds[lag:] - seconds[:-lag]
    elapsed = elapsed[np.isfinite(elapsed)]
    median_elapsed = float(np.median(elapsed)) if len(elapsed) else 0.0
    if median_elapsed <= 0:
        return None
    rounding = np.ptp(np.nanquantile(np.diff(seconds), [0.05, 0.95]))
    scatter = float(max(np.quantile(abs(elapsed - median_elapsed), 0.8), rounding / 2))
    sampling_rate = lag / median_elapsed
    tolerance = min(max(2 * scatter / median_elapsed, 1e-9), 2e-3)
    candidates = (float(f"{sampling_rate:.{digits}g}") for digits in range(1, 12))
    return next(
        candidate
        for candidate in candidates
        if abs(candidate - sampling_rate) <= tolerance * sampling_rate
    )
