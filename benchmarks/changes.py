"""Tracking on simulated EEG: how the blink component behaves during other events."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.signal import lfilter

import streamica
from benchmarks.mixtures import print_table

SIDE = 4
SOURCES = 40
LENGTH = 120_000
RATE = 200
SEEDS = 5
MOMENT = int(0.57 * LENGTH)
EVENT = slice(MOMENT, MOMENT + 20 * RATE)


@dataclass
class Scenario:
    """Sources under a square grid of electrodes. The first source is the blinks."""

    rng: np.random.Generator
    places: np.ndarray
    courses: np.ndarray

    @classmethod
    def draw_random(cls, rng: np.random.Generator) -> Scenario:
        positions = rng.uniform([0, 0, 0.15], [1, 1, 0.4], (SOURCES, 3))
        poles = rng.uniform(0.7, 0.95, SOURCES) * np.exp(1j * rng.uniform(0.1, 0.8, SOURCES))
        activations = np.array(
            [
                lfilter([1], [1, -2 * pole.real, abs(pole) ** 2], rng.normal(size=LENGTH))
                for pole in poles
            ]
        )
        cycles = rng.uniform(2, 200, (SOURCES, 1))
        phases = rng.random((SOURCES, 1))
        activations *= np.exp(
            0.7 * np.sin(2 * np.pi * (cycles * np.linspace(0, 1, LENGTH) + phases))
        )
        activations *= rng.uniform(2, 8, (SOURCES, 1)) / activations.std(1, keepdims=True)
        onsets = rng.random(LENGTH) < 0.3 / RATE
        positions[0] = (0.3, -0.1, 0.3)
        activations[0] = np.convolve(onsets, 200 * np.hanning(60), "same")
        return cls(rng, positions, activations)

    def project_sources(self, shift: float = 0, times: slice = slice(None)) -> np.ndarray:
        """Return the channels, with the grid shifted by a share of its width."""
        grid = np.c_[np.indices((SIDE, SIDE)).reshape(2, -1).T / (SIDE - 1), np.zeros(SIDE**2)]
        distances = np.linalg.norm(grid[:, None] + [0, shift, 0] - self.places, axis=2)
        signal = (self.places[:, 2] / distances) ** 2 @ self.courses[:, times]
        return signal + self.rng.normal(size=signal.shape)

    def project_after_change(self, change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        signal = self.project_sources()
        signal[:, MOMENT:] = change(signal[:, MOMENT:])
        return signal


def simulate_sleep_stages(scenario: Scenario) -> np.ndarray:
    """Every source changes its strength at once, three times, and the eyes rest in between."""
    for stage in np.array_split(scenario.courses[1:], 4, axis=1):
        stage *= np.exp(0.7 * scenario.rng.normal(size=(SOURCES - 1, 1)))
    scenario.courses[0, LENGTH // 4 : LENGTH // 2] = 0
    return scenario.project_sources()


def simulate_seizure(scenario: Scenario) -> np.ndarray:
    signal = scenario.project_sources()
    phase = 6 * np.pi * np.arange(EVENT.stop - EVENT.start) / RATE
    wave = 200 * np.sin(phase) + 100 * np.sin(2 * phase)
    signal[:, EVENT] += np.outer(scenario.rng.uniform(0.6, 1, len(signal)), wave)
    return signal


def simulate_movement(scenario: Scenario) -> np.ndarray:
    """Three large, slow sources with maps of their own come and go."""
    signal = scenario.project_sources()
    sway = lfilter(np.hanning(40), 1, scenario.rng.normal(size=(3, EVENT.stop - EVENT.start)))
    signal[:, EVENT] += 15 * scenario.rng.normal(size=(len(signal), 3)) @ sway
    return signal


def simulate_sliding_cap(scenario: Scenario) -> np.ndarray:
    starts = range(0, LENGTH, 500)
    return np.hstack(
        [scenario.project_sources(0.15 * at / LENGTH, slice(at, at + 500)) for at in starts]
    )


EVENTS: dict[str, Callable[[Scenario], np.ndarray]] = {
    "nothing": Scenario.project_sources,
    "sleep stages": simulate_sleep_stages,
    "a seizure": simulate_seizure,
    "movement": simulate_movement,
}
JUMPS: dict[str, Callable[[Scenario], np.ndarray]] = {
    "two electrodes swapped": lambda s: s.project_after_change(
        lambda x: x[[0, 1, 2, 3, 15, *range(5, 15), 4]]
    ),
    "all electrodes shuffled": lambda s: s.project_after_change(s.rng.permutation),
    "the cap slips": lambda s: s.project_after_change(
        lambda _: s.project_sources(0.15, slice(MOMENT, None))
    ),
}
CASES = {
    **EVENTS,
    **JUMPS,
    "the cap slides": simulate_sliding_cap,
    "a new reference": lambda s: s.project_after_change(lambda x: x - 0.9 * x[[3, 15]].mean(0)),
}


def compute_blink_correlation(result: xr.Dataset, scenario: Scenario) -> float:
    """Return how one component correlates with the blinks, at the start or the end if worse."""
    both = np.vstack([scenario.courses[0], result.sources.values])
    first, last = (np.corrcoef(both[:, end])[0, 1:] for end in np.s_[:24_000, -24_000:])
    return float(np.max(np.minimum(first * np.sign(first), last * np.sign(first))))


def iter_rows() -> Iterator[list[str]]:
    for name, case in CASES.items():
        figures = []
        for seed in range(SEEDS):
            signal = case(scenario := Scenario.draw_random(np.random.default_rng(seed)))
            tracked, held = (streamica.separate(signal, block=block) for block in ("auto", "all"))
            moves = tracked.map_change.values.any(1).sum() > tracked.sizes["jump"]
            matches = [compute_blink_correlation(item, scenario) for item in (tracked, held)]
            figures.append([tracked.sizes["jump"], moves, *matches])
        jumps, moving, *matches = np.transpose(figures)
        yield [
            name,
            f"{jumps.sum():g}",
            f"{moving.sum():g}",
            *(f"{matche.min():.2f}" for matche in matches),
        ]


def main() -> None:
    warnings.simplefilter("ignore")
    columns = ["What happens", "jumps found", "maps drift in", "blinks, worst r", "with one fit"]
    print_table(f"Over {SEEDS} recordings", columns, iter_rows())


if __name__ == "__main__":
    main()
