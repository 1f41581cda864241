"""Simulated recordings of many kinds, each as the sum of what its brain and its artifacts add.

They have more sources than channels, and hold what is easily taken for an artifact: the slow
waves of sleep, spikes, seizures, periodic discharges, and brain signal right behind the forehead.
Positions are on the unit sphere: x points to the right ear, y to the nose and z up.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import mne
import numpy as np
from numpy.random import Generator

from streamica_storage.recording import Channel
from streamica_storage.recording.channels import get_positions

TEN_TWENTY = "Fp1 Fp2 F7 F3 Fz F4 F8 T7 C3 Cz C4 T8 P7 P3 Pz P4 P8 O1 O2"
TEN_TEN = f"{TEN_TWENTY} AF3 AF4 FC5 FC1 FC2 FC6 CP5 CP1 CP2 CP6 PO3 PO4 Oz"
CAPS = {
    "AF7 AF8 TP9 TP10": 0.06,
    "F3 F4 C3 C4 O1 O2": 0.07,
    "Fp1 Fp2 C3 C4 P7 P8 O1 O2": 0.1,
    "AF3 F7 F3 FC5 T7 P7 O1 O2 P8 T8 FC6 F4 F8 AF4": 0.1,
    TEN_TWENTY: 0.4,
    TEN_TEN: 0.22,
    f"{TEN_TEN} Fpz AF7 AF8 F5 F1 F2 F6 FT7 FT8 FC3 FC4 FCz C5 C6 TP7 TP8 CP3 CP4 PO7 PO8": 0.05,
}
CENTRE = np.array([0.0, 0.015, 0.04])
LEADS = {"VEOG": "eog", "HEOG": "eog", "ECG": "ecg"}
# Above and below an eye, and beside both.
AROUND_EYES = np.array(
    [[0.3, 0.93, -0.2], [0.28, 0.7, -0.66], [-0.6, 0.68, -0.42], [0.6, 0.68, -0.42]]
)


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@dataclass(frozen=True)
class Body:
    """Sensors and time. Fields are given at the sensors and then `AROUND_EYES`."""

    rng: Generator
    sensors: np.ndarray
    magnetic: bool
    rate: float
    length: int

    @cached_property
    def places(self) -> np.ndarray:
        return np.vstack([self.sensors * (1.2 if self.magnetic else 1), AROUND_EYES])

    @cached_property
    def time(self) -> np.ndarray:
        return np.arange(self.length) / self.rate

    def draw_uniform(self, low: float, high: float) -> float:
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def compute_dipole_field(self, position: np.ndarray, moment: np.ndarray) -> np.ndarray:
        """A current dipole's potential in a boundless conductor, or its radial magnetic field."""
        away = self.places - position
        along = away @ moment
        if self.magnetic:
            along[:-4] = (np.cross(moment, away) * normalize_vectors(self.places)).sum(1)[:-4]
        return along / np.linalg.norm(away, axis=1) ** 3

    def scale_field(self, field: np.ndarray) -> np.ndarray:
        return field / np.abs(field[:-4]).max()

    def draw_cortical_field(self, direction: np.ndarray | None = None) -> np.ndarray:
        """A patch of cortex. The skull blurs its field, as if it lay deeper."""
        if direction is None:
            direction = normalize_vectors(self.rng.normal(size=3))
            direction[2] = abs(direction[2]) - 0.15
        direction = normalize_vectors(direction)
        moment = direction + self.rng.normal(0, self.rng.uniform(0, 1.2), 3)
        field = self.compute_dipole_field(self.rng.uniform(0.35, 0.78) * direction, moment)
        return field / np.abs(field).max()

    def generate_noise(
        self, gain: Callable[[np.ndarray], np.ndarray], count: int = 1
    ) -> np.ndarray:
        """Gaussian courses of unit variance, whose amplitude at f Hz goes with gain(f)."""
        gains = gain(np.fft.rfftfreq(self.length, 1 / self.rate))
        white = self.rng.standard_normal((count, 2 * len(gains)), np.float32).view(np.complex64)
        activations = np.fft.irfft(white * gains.astype(np.float32), self.length)
        return (activations / activations.std(1, keepdims=True)).squeeze()

    def generate_envelope(
        self, depth: float, frequency_hz: float = 0.5, count: int = 1
    ) -> np.ndarray:
        return np.exp(
            depth * self.generate_noise(lambda f: 1 / (1 + (f / frequency_hz) ** 4), count)
            - depth**2
        )

    def generate_pink_noise(self, count: int = 1, steepest: float = 1.1) -> np.ndarray:
        slope = self.rng.uniform(0.5, steepest)
        return self.generate_noise(lambda f: f / (f + 0.5) / (f + 1.5) ** slope, count)

    def generate_oscillation(self, frequency_hz: float, width: float = 0.1) -> np.ndarray:
        return self.generate_noise(
            lambda f: 1 / (1 + ((f - frequency_hz) / (width * frequency_hz)) ** 2)
        )

    def generate_pulse_train(
        self, times: np.ndarray, sizes: np.ndarray, shape: Callable
    ) -> np.ndarray:
        """Add a shape of the seconds from -1 to 3 at some times."""
        pulses = np.bincount((times * self.rate).astype(int) % self.length, sizes, self.length)
        kernel = np.fft.rfft(shape(np.arange(4 * self.rate) / self.rate - 1), self.length)
        return np.fft.irfft(np.fft.rfft(pulses) * kernel, self.length)

    def draw_event_times(
        self, per_minute: float, shape: Callable, *, signed: bool = False
    ) -> np.ndarray:
        count = max(int(per_minute * self.time[-1] / 60), 2)
        sizes = self.rng.laplace(size=count) if signed else self.rng.lognormal(0, 0.25, count)
        return self.generate_pulse_train(self.rng.uniform(0, self.time[-1], count), sizes, shape)


def evaluate_gaussian(time: np.ndarray, centre: float, width: float) -> np.ndarray:
    return np.exp(-(((time - centre) / width) ** 2) / 2)


def simulate_brain(body: Body) -> np.ndarray:
    rng = body.rng
    count = len(body.sensors) + 20
    if rng.random() < 0.25:  # As with many sensors, where the lesser components are noise.
        count = max(len(body.sensors) // 2, 10)
    activations = np.vstack(
        [body.generate_pink_noise(count // 2 + 1), body.generate_pink_noise(count // 2 + 1)]
    )[:count]
    activations *= rng.lognormal(1.5, 0.5, (count, 1)) * body.generate_envelope(
        rng.uniform(0.1, 0.55), 0.6, count
    )
    for row in range(rng.integers(2, 10)):
        frequency_hz = rng.choice([10, 10, 10, 6, 13, 20]) * rng.uniform(0.85, 1.15)
        size = body.draw_uniform(4, 25) * min(10 / frequency_hz, 1)
        activations[row] += (
            size * body.generate_oscillation(frequency_hz) * body.generate_envelope(0.5)
        )
    # A third of the patches lie right under a sensor, where they show in little else.
    under = body.sensors[rng.integers(len(body.sensors), size=count)]
    fields = [
        body.draw_cortical_field(position if rng.random() < 1 / 3 else None) for position in under
    ]
    total = np.transpose(fields) @ activations
    for lookalike in (
        simulate_slow_waves,
        simulate_frontal_waves,
        simulate_spikes,
        simulate_seizure,
        simulate_beta,
    ):
        if rng.random() < 0.3:
            total += np.outer(*lookalike(body))
    return total


def simulate_slow_waves(body: Body) -> tuple[np.ndarray, np.ndarray]:
    """Deep sleep and K-complexes, from much of the frontal cortex."""
    field = sum(body.draw_cortical_field(body.rng.normal([0, 0.6, 0.7], 0.3)) for _ in range(6))
    width = body.rng.uniform(0.1, 0.2)
    complexes = body.draw_event_times(
        5,
        lambda t: (
            evaluate_gaussian(t, 0, width) - 0.6 * evaluate_gaussian(t, 3 * width, 1.7 * width)
        ),
    )
    waves = body.generate_oscillation(body.rng.uniform(0.7, 2), 0.6) * body.generate_envelope(0.4)
    return body.scale_field(field), body.draw_uniform(5, 50) * waves + body.draw_uniform(
        30, 200
    ) * complexes


def simulate_frontal_waves(body: Body) -> tuple[np.ndarray, np.ndarray]:
    field = body.draw_cortical_field(body.rng.normal([0, 1, 0.1], [0.5, 0.1, 0.2]))
    waves = (
        body.generate_oscillation(body.draw_uniform(1.5, 7), 0.25)
        * body.generate_envelope(0.7)
        * body.rng.integers(2)
    )
    return field, body.draw_uniform(6, 25) * (
        waves + body.generate_pink_noise(steepest=1.3) * body.generate_envelope(0.3)
    )


def simulate_spikes(body: Body) -> tuple[np.ndarray, np.ndarray]:
    """Epileptic spikes with their waves, now and then or periodic."""
    width = body.rng.uniform(0.012, 0.04)
    wave = body.rng.uniform(0.2, 0.7)

    def shape(t: np.ndarray) -> np.ndarray:
        return (
            evaluate_gaussian(t, 0, width)
            - 0.4 * evaluate_gaussian(t, 2.5 * width, 1.5 * width)
            + wave * evaluate_gaussian(t, 0.25, 0.08)
        )

    time_series = body.draw_event_times(body.draw_uniform(3, 40), shape)
    if body.rng.random() < 0.4:
        times = np.cumsum(body.rng.uniform(0.6, 1.5) * body.rng.lognormal(0, 0.2, 400))
        times = times[times < body.time[-1]]
        time_series = body.generate_pulse_train(
            times, body.rng.lognormal(0, 0.25, len(times)), shape
        )
    return body.draw_cortical_field(), body.draw_uniform(60, 250) * time_series


def simulate_seizure(body: Body) -> tuple[np.ndarray, np.ndarray]:
    """Runs of large waves, mostly from both frontal lobes."""
    refinement = 2 * np.pi * body.draw_uniform(2, 7) * (body.time + np.sin(body.time / 15))
    length = body.draw_uniform(0.5, 15)
    onsets = body.rng.uniform(0, body.time[-1], (1 + int(4 / length), 1))
    during = evaluate_gaussian(body.time, onsets, length).max(0)
    wave = np.sin(refinement) + body.rng.uniform(0, 0.6) * np.cos(2 * refinement)
    frontal = sum(body.draw_cortical_field(body.rng.normal([0, 1, 0.3], 0.3)) for _ in range(4))
    field = body.scale_field(frontal) if body.rng.random() < 0.7 else body.draw_cortical_field()
    return field, body.draw_uniform(40, 200) * during * wave


def simulate_beta(body: Body) -> tuple[np.ndarray, np.ndarray]:
    """Beta, as under sedatives or over a gap in the skull."""
    waves = body.generate_oscillation(body.draw_uniform(16, 32), body.draw_uniform(0.05, 0.15))
    return body.draw_cortical_field(), body.draw_uniform(3, 12) * waves * body.generate_envelope(
        body.rng.uniform(0.3, 0.9)
    )


def simulate_eog(body: Body) -> np.ndarray:
    rng = body.rng
    right = rng.uniform([0.2, 0.45, -0.45], [0.36, 0.74, -0.2]) + body.magnetic * np.r_[0, 0.2, 0]

    def field(moment: list[float]) -> np.ndarray:
        rotated = rng.normal(moment, 0.15)
        both = sum(
            body.compute_dipole_field(right * [s, 1, 1], rotated * rng.normal(1, 0.1))
            for s in (-1, 1)
        )
        both /= np.abs(both[:-4]).max() if body.magnetic else np.abs(both).max() / 1.5
        return both * rng.normal(1, 0.1, len(both))

    def gaze() -> np.ndarray:
        hold = rng.uniform(0.3, 1.2)
        roll = body.draw_uniform(0.1, 1.5)
        jumps = body.draw_event_times(
            body.draw_uniform(5, 90),
            lambda t: (1 + np.tanh(t / 0.02)) / 2 * np.exp(-np.abs(t) / hold),
            signed=True,
        )
        tremor = body.draw_uniform(0.03, 0.6) * body.generate_noise(
            lambda f: f / (f + 15)
        )  # The eyes' muscles.
        return (
            jumps / jumps.std() + tremor + roll * body.generate_noise(lambda f: f / (0.1 + f**2.5))
        )

    width = rng.uniform(0.035, 0.1)
    lag = rng.uniform(1, 2)
    # One person in five blinks in trains.
    train = np.arange(rng.integers(3, 8) if rng.random() < 0.2 else 1) * rng.uniform(0.22, 0.4)
    eyelid_signal = body.draw_event_times(
        body.draw_uniform(2, 35) / len(train),
        lambda t: sum(evaluate_gaussian(t, at, width * np.where(t > at, lag, 1)) for at in train),
    )
    upward = (
        body.draw_uniform(50, 350) * eyelid_signal * (rng.random() < 0.9)
        + body.draw_uniform(2, 25) * gaze()
    )
    total = np.outer(field([0, 0.7, 0.7]), upward)
    return total + np.outer(field([1, 0, 0]), body.draw_uniform(4, 60) * gaze())


def simulate_ecg(body: Body, per_minute: float, *, size: float = 1.0) -> np.ndarray:
    """Return the three axes of a heart's dipole. One heart in eight beats irregularly."""
    rng = body.rng
    beat = np.arange(int(body.time[-1] * 4))
    sway = 0.18 if size == 1 and rng.random() < 0.125 else 0.015
    intervals = rng.lognormal(0, sway, len(beat)) + rng.uniform(0, 0.07) * np.sin(1.4 * beat)
    times = np.cumsum(60 / per_minute * intervals)
    times = times[times < body.time[-1]]
    widths = size * rng.uniform(0.008, 0.016)

    def axis(waves: np.ndarray) -> np.ndarray:
        def shape(t: np.ndarray) -> np.ndarray:
            delays = (-2.3 * widths, 0, 2.5 * widths, 0.25)
            return waves @ [
                *(evaluate_gaussian(t, d, widths) for d in delays[:3]),
                evaluate_gaussian(t, delays[3], 0.045),
            ]

        return body.generate_pulse_train(
            times, 1 + 0.1 * np.cos(1.4 * np.arange(len(times))), shape
        )

    main = rng.uniform([-0.2, 1, -0.7, 0], [0, 1, 0, 0.4])
    return np.array([axis(main), axis(rng.normal(0, 0.2, 4)), axis(rng.normal(0, 0.08, 4))])


def simulate_emg(body: Body) -> np.ndarray:
    """Muscles of the jaw, the forehead and the neck, each tense in bursts or all the time."""
    rng = body.rng
    total = np.zeros((len(body.places), body.length))
    for _ in range(rng.integers(1, 3 + len(body.sensors) // 8)):
        angle = rng.uniform(0, 2 * np.pi)
        low = rng.uniform(12, 30)
        direction = normalize_vectors(
            np.array([np.cos(angle), np.sin(angle), rng.uniform(-0.3, 0.4)])
        )
        moment = direction * rng.uniform(0.3, 2) + rng.normal(0, 0.5, 3)
        field = body.scale_field(
            body.compute_dipole_field(rng.uniform(0.78, 0.92) * direction, moment)
        )
        tension = body.generate_envelope(rng.uniform(0.05, 1.2), 0.3)
        interference = body.generate_noise(
            lambda f, low=low: f**2 / (f**2 + low**2) / (1 + (f / 120) ** 2)
        )
        total += np.outer(field.clip(-1, 1), body.draw_uniform(4, 40) * tension * interference)
    return total


def simulate_line_noise(body: Body) -> np.ndarray:
    phase = 2 * np.pi * body.rng.choice([50, 60]) * body.time + body.generate_envelope(0.5, 0.05)
    pickup = body.rng.normal(size=(len(body.places), 2)) * [1, body.rng.random()]
    return body.draw_uniform(1, 15) * pickup @ [np.cos(phase), np.sin(phase)]


def simulate_electrode_artifacts(body: Body) -> np.ndarray:
    """Electrodes that pop, wander or hiss."""
    rng = body.rng
    total = np.zeros((len(body.places), body.length))
    for row in rng.integers(len(body.sensors), size=rng.integers(1, 4)):
        decay = body.draw_uniform(0.05, 0.6)
        total[row] += [
            body.draw_uniform(30, 150)
            * body.draw_event_times(
                4, lambda t, d=decay: (t > 0) * np.exp(-np.abs(t) / d), signed=True
            ),
            body.draw_uniform(15, 50)
            * body.generate_pink_noise(steepest=1.5)
            * body.generate_envelope(rng.uniform(0.3, 1), 0.1),
            body.draw_uniform(15, 40) * body.generate_noise(lambda f: 1 / (1 + f) ** 0.3),
            body.draw_uniform(15, 50)
            * body.generate_noise(lambda f: 1 / (1 + (f / 6) ** 2))
            * body.generate_envelope(1, 0.05),
        ][rng.integers(4)]
    return total


def simulate_head(rng: Generator, *, magnetic: bool) -> tuple[mne.Info, dict[str, np.ndarray]]:
    """Return the channels, and what each label adds to them in µV; "" is noise and movement."""
    names, sensors = draw_helmet(rng) if magnetic else draw_cap(rng)
    rate = float(rng.choice([128, 160, 200, 250]))
    body = Body(rng, sensors, magnetic, rate, int(rate * rng.choice([64, 100, 160])))
    n = len(body.places)
    heart = simulate_ecg(body, body.draw_uniform(50, 125))
    broadband_noise = rng.standard_normal((n, body.length), np.float32) * body.draw_uniform(0.3, 3)
    parts = {
        "brain": simulate_brain(body),
        "": broadband_noise
        + body.draw_uniform(0.3, 3) * rng.lognormal(0, 0.5, (n, 1)) * body.generate_pink_noise(n),
    }
    if rng.random() < 0.3:
        transients = (
            body.draw_event_times(3, lambda t: evaluate_gaussian(t, 0, 0.3), signed=True)
            * body.generate_pink_noise()
        )
        parts[""] += np.outer(rng.normal(0, body.draw_uniform(10, 60), n), transients)
    far = np.array(
        [
            body.scale_field(body.compute_dipole_field(np.r_[-0.3, 0.3, -3], m))
            for m in rng.normal(size=(3, 3))
        ]
    )
    made = {
        "eog": (0.7, simulate_eog),
        "ecg": (
            0.6,
            lambda _: body.draw_uniform(10, 100) * (far * rng.normal(1, 0.1, n)).T @ heart,
        ),
        "muscle": (0.6, simulate_emg),
        "line": (0.3, simulate_line_noise),
        "channel": (0.35, simulate_electrode_artifacts),
    }
    parts |= {
        label: make(body)
        for label, (probability, make) in made.items()
        if rng.random() < probability
    }

    montage = np.eye(n)[:-4] if magnetic else draw_reference_matrix(rng, sensors)
    kinds = ["mag" if magnetic else "eeg"] * len(names)
    if with_leads := rng.random() < 0.35:
        pairs = np.eye(n)[[-4, -2]] - np.eye(n)[[-3, -1]] * rng.integers(2)
        montage = np.vstack([montage, pairs, 0.3 * np.eye(n)[-1]])
        names = [*names, *LEADS]
        kinds = [*kinds, *LEADS.values()]
    parts = {label: montage @ part for label, part in parts.items()}
    if with_leads:
        parts[""][-1] += 500 * np.r_[1, rng.normal(0, 1, 2)] @ heart
    info = mne.create_info(names, rate, kinds)
    if magnetic:
        info["dev_head_t"] = mne.transforms.Transform("meg", "head")
        for channel, position in zip(info["chs"], sensors, strict=False):
            channel["loc"][:3] = CENTRE + 0.11 * position
    return info, parts


def draw_cap(rng: Generator) -> tuple[list[str], np.ndarray]:
    names = str(rng.choice(list(CAPS), p=list(CAPS.values()))).split()
    positions = get_positions([Channel(name, "eeg") for name in names])
    return names, normalize_vectors(
        normalize_vectors(positions - CENTRE) + rng.normal(0, 0.04, positions.shape)
    )


def draw_helmet(rng: Generator) -> tuple[list[str], np.ndarray]:
    """Magnetometers on a spiral that leaves the face free."""
    count = rng.integers(24, 40)
    height = np.linspace(1, -0.3, count)
    angle = 2.4 * np.arange(count) + rng.uniform(0, 6)
    around = np.sqrt(1 - height**2)
    positions = np.c_[around * np.cos(angle), around * np.sin(angle), height]
    positions = positions[(positions[:, 1] < 0.75) | (positions[:, 2] > 0)]
    return [f"MEG {number:03}" for number in range(len(positions))], positions


def draw_reference_matrix(rng: Generator, sensors: np.ndarray) -> np.ndarray:
    """The matrix of a reference: the average, the rim of the cap, or none."""
    n = len(sensors)
    rim = sensors[:, 2] <= np.median(sensors[:, 2])
    reference = [np.full(n, 1 / n), 0.8 * rim / rim.sum(), np.zeros(n)][rng.integers(3)]
    return np.pad(np.eye(n) - reference, ((0, 0), (0, 4)))


def simulate_abdomen(rng: Generator) -> tuple[mne.Info, dict[str, np.ndarray]]:
    """A few leads with a mother's heart, or what cleaning has left of it, and a foetus's."""
    n = rng.choice([4, 4, 8])
    rate = 250.0
    body = Body(rng, np.zeros((n, 3)), False, rate, int(60 * rate))
    parts = {
        "": body.draw_uniform(1, 4)
        * (body.generate_pink_noise(n) + body.generate_noise(np.ones_like, n))
    }
    tension = np.maximum(body.generate_envelope(1, 0.2, n) - 1, 0) * (rng.random((n, 1)) < 0.5)
    parts[""] += body.draw_uniform(3, 30) * tension * body.generate_noise(lambda f: f / (f + 30), n)
    for lead in np.flatnonzero(rng.random(n) < 0.4):  # Single motor units fire in spikes.
        emg_bursts = body.draw_event_times(
            body.draw_uniform(60, 400), lambda t: evaluate_gaussian(t, 0, 0.004), signed=True
        )
        parts[""][lead] += body.draw_uniform(8, 40) * emg_bursts
    hearts = {
        "ecg": (body.draw_uniform(60, 105), 1.0, 60),
        "fecg": (body.draw_uniform(115, 165), 0.5, 8),
    }
    for label, (per_minute, size, microvolts) in hearts.items():
        mixing = rng.normal(0, microvolts * body.draw_uniform(0.3, 2), (n, 3))
        parts[label] = mixing @ simulate_ecg(body, per_minute, size=size)
    parts["line"] = simulate_line_noise(body)[:n] * (rng.random() < 0.4)
    parts["ecg"] *= rng.choice([1, 0.02])
    return mne.create_info(int(n), rate, "ecg"), parts
