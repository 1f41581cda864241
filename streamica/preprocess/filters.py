"""The fitted band: second-order sections, applied forwards and backwards for zero phase.

The high-pass has the gain 1/(1 + (f₀/2f)⁴) for a nominal f₀: 94% at f₀, and −6 dB at f₀/2. The
low-pass is an eighth-order Butterworth filter, which also passes 94% at its nominal frequency.
"""

from dataclasses import dataclass
from math import ceil, pi, sin, sqrt, tan

import numpy as np

from streamica.ica.arrays import Floats, Integers
from streamica.ica.kernels.compiled import compile_internal, compile_kernel

NOTCH_WIDTH_HZ = 3.0  # Between the −6 dB frequencies.
# The recursion is serial in time, so channels are filtered in parallel.
_SIMD_WIDTH = 16


@dataclass(frozen=True)
class FilterBand:
    """Frequencies in Hz, where 0 is no filter."""

    highpass: float = 0.0
    notch: float = 0.0
    lowpass: float = 0.0

    def __bool__(self) -> bool:
        return bool(self.highpass or self.notch or self.lowpass)

    def compute_settling_samples(self, sampling_rate: float) -> int:
        """Return the number of samples after which the impulse response has decayed to 10⁻⁶."""
        lowpass_margin = min(self.lowpass, sampling_rate / 2 - self.lowpass)
        widths = (self.highpass, NOTCH_WIDTH_HZ * bool(self.notch), lowpass_margin / 2)
        return ceil(6.2 * sampling_rate / min(filter(None, widths), default=np.inf))

    def apply_filter(self, signal: Floats, sampling_rate: float, edges: Integers) -> Floats:
        """Filter each interval between two `edges` separately, with mirror padding, to float32."""
        # Each section has a prewarped frequency, a damping, and gains above and below that
        # frequency.
        sections = []
        if self.highpass:
            sections.append((tan(pi * self.highpass / 2 / sampling_rate), sqrt(2), 1.0, 0.0))
        if self.notch:
            angle = pi * self.notch / sampling_rate
            sections.append(
                (tan(angle), 2 * pi * NOTCH_WIDTH_HZ / sampling_rate / sin(2 * angle), 1.0, 1.0)
            )
        if self.lowpass:
            warp = 2**0.25 * tan(pi * self.lowpass / sampling_rate)
            sections += [(warp, 2 * sin(k * pi / 16), 0.0, 1.0) for k in (1, 3, 5, 7)]
        filtered = np.empty(signal.shape, np.float32)
        padding_samples = self.compute_settling_samples(sampling_rate) // 2
        max_length = int(np.diff(edges).max())
        buffer = np.zeros((max_length + 2 * min(padding_samples, max_length), _SIMD_WIDTH))
        _filter_intervals(signal, np.array(sections), padding_samples, edges, buffer, filtered)
        return filtered


@compile_kernel
def _filter_intervals(
    signal: Floats,
    sections: Floats,
    padding_samples: int,
    edges: Integers,
    buffer: Floats,
    out: Floats,
) -> None:
    for first in range(0, len(signal), _SIMD_WIDTH):
        count = min(_SIMD_WIDTH, len(signal) - first)
        for interval in range(len(edges) - 1):
            start = edges[interval]
            length = edges[interval + 1] - edges[interval]
            pad = min(padding_samples, length)
            padded = buffer[: length + 2 * pad]
            for t in range(length):
                for c in range(count):
                    padded[pad + t, c] = signal[first + c, start + t]
            for t in range(pad):
                for c in range(_SIMD_WIDTH):
                    padded[pad - 1 - t, c] = padded[pad + t, c]
                    padded[pad + length + t, c] = padded[pad + length - 1 - t, c]
            for pass_index in range(2 * len(sections)):
                is_backward = pass_index % 2
                _apply_section(
                    padded,
                    sections[pass_index // 2],
                    pad,
                    is_backward * (len(padded) - 1),
                    1 - 2 * is_backward,
                )
            for t in range(length):
                for c in range(count):
                    out[first + c, start + t] = padded[pad + t, c]


@compile_internal
def _apply_section(buffer: Floats, section: Floats, pad: int, first: int, step: int) -> None:
    """Filter in place, in the state-variable form, which stays exact at very low frequencies."""
    warp = section[0]
    damping = section[1] + section[0]
    high_gain = section[2]
    low_gain = section[3]
    gain = 1 / (1 + warp * damping)
    band = np.empty(buffer.shape[1])
    low = np.empty(buffer.shape[1])
    for c in range(len(low)):
        band[c] = low[c] = 0
    for t in range(pad):
        row = buffer[first + step * t]
        for c in range(len(row)):
            low[c] += row[c] / pad
    for t in range(len(buffer)):
        row = buffer[first + step * t]
        for c in range(len(row)):
            high = (row[c] - damping * band[c] - low[c]) * gain
            increment = warp * (band[c] + warp * high)
            row[c] = high_gain * high + low_gain * (low[c] + increment)
            low[c] += 2 * increment
            band[c] += 2 * warp * high
