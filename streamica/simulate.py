"""A simulated EEG with known sources, for the demo, the guides and the tests."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

import mne
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Floats = NDArray[np.float64]

ARTIFACTS = ("eog", "ecg", "line", "muscle")

# Any leading part of this list covers the head: 8 for a headset, 19 for the 10-20 system.
_ELECTRODES = """
    Fp1 Fp2 C3 C4 T7 T8 O1 O2 F7 F8 Fz Pz Cz F3 F4 P3 P4 P7 P8
    Oz FC1 FC2 CP1 CP2 FC5 FC6 CP5 CP6 AF3 AF4 PO3 PO4
    Fpz AF7 AF8 AFz F1 F2 F5 F6 FT7 FT8 FC3 FC4 FCz C1 C2 C5 C6 TP7 TP8 CP3 CP4 CPz
    P1 P2 P5 P6 PO7 PO8 POz Iz P9 P10
"""
_SENSOR_NOISE_VOLTS = 0.15e-6


@dataclass(frozen=True)
class Simulation:
    """A recording, and the truth about it.

    Attributes
    ----------
    raw : the recording, in volts
    sources : (source, time), unit variance
    names : what each source is, such as ``blinks`` or ``left mu``
    labels : each source's label as an artifact; empty for the brain's
    mixing : (channel, source) in volts, at the recording's middle
    """

    raw: mne.io.RawArray
    sources: Floats
    names: tuple[str, ...]
    labels: tuple[str, ...]
    mixing: Floats


@dataclass(frozen=True)
class _Source:
    """`field` maps electrodes on the unit sphere to potentials. The RMS is at the field's peak."""

    name: str
    label: str
    rms_microvolts: float
    generate: Callable[[Floats, Generator], Floats]
    field: Callable[[Floats], Floats]


def simulate_eeg(
    *,
    seconds: float = 300.0,
    rate: float = 250.0,
    n_channels: int = 32,
    rng: Generator | int | None = 0,
    artifacts: Collection[str] = ARTIFACTS,
    mains: float = 50.0,
    drift: float = 3.0,
) -> Simulation:
    """Simulate an EEG with as many sources as channels, and weak sensor noise.

    Parameters
    ----------
    seconds : float, default=300
        The duration.
    rate : float, default=250
        The sampling rate in Hz.
    n_channels : int, default=32
        From 2 to 64. With few channels, the last sources are omitted.
    rng : numpy.random.Generator or int, default=0
        The random generator, or its seed.
    artifacts : collection of str
        Which of ``eog``, ``ecg``, ``line`` and ``muscle`` to add to the brain activity.
    mains : float, default=50
        The line frequency in Hz.
    drift : float, default=3
        The rotation of the cap between the first and the last sample, in degrees.

    Returns
    -------
    Simulation
        The recording as ``raw``, and the true ``sources``, ``names``, ``labels`` and ``mixing``.

    Examples
    --------
    >>> from streamica.simulate import simulate_eeg
    >>> simulate_eeg(seconds=10, n_channels=4).names
    ('blinks', 'left alpha', 'heartbeat', 'mains hum')
    """
    names = _ELECTRODES.split()[:n_channels]
    if n_channels < 2 or len(names) < n_channels:
        raise ValueError(f"Cannot simulate {n_channels} channels. Choose from 2 to 64.")
    if seconds <= 0 or seconds * rate < 2:
        raise ValueError(f"Cannot simulate {seconds} s at {rate} Hz. Choose a longer recording.")
    if unknown := set(artifacts) - set(ARTIFACTS):
        raise ValueError(f"Cannot simulate {sorted(unknown)}. Choose from {', '.join(ARTIFACTS)}.")
    rng = np.random.default_rng(rng)
    sphere = mne.channels.make_standard_montage("spherical_1005").get_positions()["ch_pos"]
    electrodes = _normalize(np.array([sphere[name] for name in names]))
    candidates = [
        candidate
        for candidate in _create_named_sources(mains, rng)
        if candidate.label in ("", *artifacts)
    ]
    selected = candidates[:n_channels]
    selected += _create_background_sources(electrodes, selected, rng)

    time = np.arange(round(seconds * rate)) / rate
    sources = np.array([_standardize(source.generate(time, rng)) for source in selected])
    first, last = (
        _compute_mixing(selected, _rotate_cap(electrodes, side * drift / 2)) for side in (-1, 1)
    )
    signal = first @ sources + (last - first) @ sources * (time / seconds)
    signal += rng.normal(scale=_SENSOR_NOISE_VOLTS, size=signal.shape)

    raw = mne.io.RawArray(signal, mne.create_info(names, rate, "eeg"), verbose="error")
    raw.set_meas_date(datetime(2025, 1, 1, 9, tzinfo=UTC))
    return Simulation(
        raw=raw,
        sources=sources,
        names=tuple(source.name for source in selected),
        labels=tuple(source.label for source in selected),
        mixing=(first + last) / 2,
    )


def _create_named_sources(mains: float, rng: Generator) -> list[_Source]:
    """In order of precedence. x points to the right ear, y to the nose and z up."""
    line_coupling = rng.normal(1.0, 0.6, size=64)

    def create_oscillator(name: str, size: float, frequency_hz: float, *position: float) -> _Source:
        return _Source(
            name,
            "",
            size,
            partial(_generate_oscillation, frequency_hz),
            _create_radial_dipole(np.array(position), 0.62),
        )

    return [
        _Source(
            "blinks", "eog", 35, _generate_blinks, partial(_compute_ocular_field, (0, 0.8, 0.6))
        ),
        create_oscillator("left alpha", 16, 10.0, -0.4, -0.9, 0.3),
        _Source(
            "heartbeat",
            "ecg",
            5,
            _generate_ecg,
            lambda positions: positions @ np.array([-0.8, -0.4, -0.4]),
        ),
        _Source(
            "mains hum",
            "line",
            7,
            partial(_generate_line_noise, mains),
            lambda positions: line_coupling[: len(positions)],
        ),
        _Source(
            "jaw muscle",
            "muscle",
            11,
            _generate_emg,
            _create_radial_dipole(np.array([1, 0.1, 0.1]), 0.8),
        ),
        create_oscillator("left mu", 9, 11.5, -0.6, 0, 0.8),
        create_oscillator("right alpha", 13, 9.5, 0.4, -0.9, 0.3),
        create_oscillator("frontal theta", 9, 6.0, 0.1, 0.55, 0.8),
        _Source(
            "glances", "eog", 13, _generate_saccades, partial(_compute_ocular_field, (1, 0, 0))
        ),
        create_oscillator("right beta", 6, 21.0, 0.6, 0, 0.8),
    ]


def _create_background_sources(
    electrodes: Floats, existing: list[_Source], rng: Generator
) -> Iterator[_Source]:
    """Add cortical dipoles, each under the electrode that the other sources explain least."""
    fields = [source.field(electrodes) for source in existing]
    for number in range(1, len(electrodes) - len(existing) + 1):
        explained = (np.linalg.qr(np.array(fields).T)[0] ** 2).sum(axis=1)
        field = _create_radial_dipole(
            electrodes[explained.argmin()] + rng.normal(scale=0.05, size=3), 0.7
        )
        fields.append(field(electrodes))
        yield _Source(f"background {number}", "", rng.uniform(3, 7), _generate_background, field)


def _compute_mixing(sources: list[_Source], electrodes: Floats) -> Floats:
    fields = np.array([source.field(electrodes) for source in sources]).T
    sizes = 1e-6 * np.array([source.rms_microvolts for source in sources])
    return np.asarray(fields / np.abs(fields).max(axis=0) * sizes)


def _rotate_cap(electrodes: Floats, degrees: float) -> Floats:
    cos = np.cos(np.radians(degrees))
    sin = np.sin(np.radians(degrees))
    return np.asarray(electrodes @ [[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def _compute_dipole_field(position: Floats, moment: Floats, electrodes: Floats) -> Floats:
    """V = p·r / |r|³, as in an infinite homogeneous conductor."""
    displacements = electrodes - position
    return np.asarray(displacements @ moment / np.linalg.norm(displacements, axis=1) ** 3)


def _create_radial_dipole(direction: Floats, radius: float) -> Callable[[Floats], Floats]:
    return partial(_compute_dipole_field, radius * _normalize(direction), _normalize(direction))


def _compute_ocular_field(moment: tuple[float, float, float], electrodes: Floats) -> Floats:
    left, right = (
        _compute_dipole_field(np.array([x, 0.68, -0.3]), np.array(moment), electrodes)
        for x in (-0.33, 0.33)
    )
    return np.asarray(left + right)


def _normalize(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


def _standardize(values: Floats) -> Floats:
    return np.asarray((values - values.mean()) / (values.std() or 1.0))


def _generate_noise(time: Floats, rng: Generator, gain: Callable[[Floats], Floats]) -> Floats:
    """Return unit-variance Gaussian noise whose amplitude spectrum is proportional to `gain`."""
    spectrum = np.fft.rfft(rng.normal(size=len(time)))
    return _standardize(
        np.fft.irfft(spectrum * gain(np.fft.rfftfreq(len(time), time[1])), len(time))
    )


def _generate_envelope(time: Floats, rng: Generator, depth: float) -> Floats:
    """A log-normal envelope that varies within about a second. It makes noise heavy-tailed."""
    return np.exp(
        depth * _generate_noise(time, rng, lambda frequency: 1 / (1 + (frequency / 0.7) ** 4))
    )


def _generate_background(time: Floats, rng: Generator) -> Floats:
    slope = rng.uniform(0.7, 1.0)
    return _generate_noise(
        time, rng, lambda frequency: frequency / (frequency + 0.5) / (frequency + 2) ** slope
    ) * _generate_envelope(time, rng, 0.5)


def _generate_oscillation(frequency_hz: float, time: Floats, rng: Generator) -> Floats:
    carrier = _generate_noise(
        time,
        rng,
        lambda frequency: 1 / (1 + ((frequency - frequency_hz) / (0.09 * frequency_hz)) ** 2),
    )
    return _standardize(carrier * _generate_envelope(time, rng, 0.6)) + 0.4 * _standardize(
        _generate_background(time, rng)
    )


def _get_latest_events(time: Floats, intervals: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    """For each sample, return the seconds since the latest event, and that event's size."""
    onsets = np.cumsum(intervals) - intervals[0] * 1.5
    latest = np.searchsorted(onsets, time) - 1
    return time - onsets[latest], sizes[latest]


def _generate_blinks(time: Floats, rng: Generator) -> Floats:
    """The eyelid closes quickly and opens slowly, about 15 times a minute."""
    count = int(time[-1]) + 9
    elapsed, size = _get_latest_events(
        time, 1 + rng.exponential(3, count), rng.lognormal(0, 0.2, count)
    )
    lid = (elapsed / 0.14) ** 3 * np.exp(3 - 3 * elapsed / 0.14)
    return size * lid + 0.015 * _generate_noise(time, rng, lambda frequency: 1 / (1 + frequency))


def _generate_saccades(time: Floats, rng: Generator) -> Floats:
    """Saccades between fixations."""
    count = int(time[-1] / 0.3) + 9
    _, eye_position = _get_latest_events(
        time, 0.3 + rng.exponential(1.2, count), rng.laplace(size=count)
    )
    saccade = np.hanning(int(0.05 / time[1]) + 3)
    return np.convolve(eye_position, saccade)[: len(time)]


def _generate_ecg(time: Floats, rng: Generator) -> Floats:
    """P, Q, R, S and T waves at about 68 bpm, with respiratory sinus arrhythmia."""
    beat = np.arange(int(time[-1] / 0.7) + 9)
    intervals = 0.88 + 0.04 * np.sin(1.4 * beat) + rng.uniform(-0.02, 0.02, len(beat))
    elapsed, size = _get_latest_events(time, intervals, 1 + 0.08 * np.cos(1.4 * beat))
    heights = (0.1, -0.12, 1.0, -0.25, 0.25)
    delays = (0.09, 0.225, 0.25, 0.278, 0.5)
    widths = (0.025, 0.009, 0.011, 0.01, 0.045)
    return np.asarray(size * (np.exp(-(((elapsed[:, None] - delays) / widths) ** 2) / 2) @ heights))


def _generate_line_noise(line_frequency: float, time: Floats, rng: Generator) -> Floats:
    phase_noise = 0.5 * _generate_noise(
        time, rng, lambda frequency: 1 / (1 + (frequency / 0.05) ** 4)
    )
    return np.asarray(
        np.sin(2 * np.pi * line_frequency * time + phase_noise)
        * _generate_envelope(time, rng, 0.05)
    )


def _generate_emg(time: Floats, rng: Generator) -> Floats:
    """Weak tonic EMG, and a clench of one to two seconds about every ten."""
    count = int(time[-1] / 4) + 9
    elapsed, length = _get_latest_events(
        time, 4 + rng.exponential(6, count), rng.uniform(0.8, 2.5, count)
    )
    clench = np.sin(np.pi * np.minimum(elapsed / length, 1)) ** 2
    tone = _generate_noise(
        time,
        rng,
        lambda frequency: frequency**2 / (frequency**2 + 25**2) / (1 + (frequency / 120) ** 2),
    )
    return np.asarray(tone * (0.12 + clench))
