"""`--drop artifacts` beside MNE's usual pipeline, on EEG with artifacts whose course is known.

    python -m benchmarks.cleaning [BACKGROUND...]

Backgrounds are recordings without artifacts that have the 19 electrodes of the 10-20 system, such
as those at rest of PhysioNet's "EEG During Mental Arithmetic Tasks". Without any, the brain is
simulated too, which is unfair to ICLabel. The peer's output is cached in the temporary folder.
"""

import logging
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import mne
import numpy as np
from joblib import Memory
from scipy.signal import butter, sosfiltfilt

import streamica
from benchmarks.mixtures import print_table
from streamica.simulate import ARTIFACTS, Simulation, simulate_eeg

RATE = 200
SECONDS = 160
CHANNELS = 19
SIMULATED = 4
CASES = {
    "none": (),
    "eyes": ("eog",),
    "eyes, and electrodes that drift": ("eog", "drift"),
    "heart": ("ecg",),
    "muscle": ("muscle",),
    "mains": ("line",),
    "a loose and a popping electrode": ("faults",),
    "all but the drift": (*ARTIFACTS, "faults"),
}
METHODS = ("untouched", "streamica", "streamica --full-band", "MNE")
CERTAINTIES = (0.0, 0.8)  # The peer is given the better of these thresholds for ICLabel.
BEST = 40.0  # dB


def simulate_artifacts(seed: int, artifacts: tuple[str, ...]) -> Simulation:
    return simulate_eeg(
        seconds=SECONDS, rate=RATE, n_channels=CHANNELS, rng=seed, artifacts=artifacts, drift=0
    )


INFO = simulate_artifacts(0, ()).raw.info.set_montage("spherical_1005")


def apply_filter(values: np.ndarray, frequency_hz: float, kind: str) -> np.ndarray:
    return sosfiltfilt(butter(2, frequency_hz, kind, fs=RATE, output="sos"), values)


def generate_noise(
    rng: np.random.Generator, rows: int, frequency_hz: float, size: float
) -> np.ndarray:
    length = SECONDS * RATE
    slow = apply_filter(rng.normal(size=(rows, 3 * length)), frequency_hz, "lowpass")[
        :, length:-length
    ]
    return size * slow / slow.std()


def read_background(path: str, rng: np.random.Generator) -> np.ndarray:
    """Sensor noise gives back the rank that an earlier cleaning may have taken."""
    raw = mne.io.read_raw(path, preload=True)
    older = {"T3": "T7", "T4": "T8", "T5": "P7", "T6": "P8"}
    raw.rename_channels(lambda name: older.get(bare := name.removeprefix("EEG "), bare))
    brain = raw.resample(RATE).get_data(INFO.ch_names)[:, : SECONDS * RATE]
    return brain + rng.normal(0, 1e-6, brain.shape)


def generate_electrode_artifacts(rng: np.random.Generator) -> np.ndarray:
    total = np.zeros((CHANNELS, SECONDS * RATE))
    time = np.arange(SECONDS * RATE) / RATE
    loose, popping = rng.permutation(CHANNELS)[:2]
    since = time - rng.uniform(0, SECONDS - 45)
    total[loose] = generate_noise(rng, 1, 10, 80e-6) * ((since > 0) & (since < 45))
    for onset in rng.uniform(0, SECONDS, 8):
        total[popping] += rng.normal(0, 300e-6) * (time > onset) * np.exp(-abs(time - onset) / 0.3)
    return total


def create_hybrid_recording(
    brain: np.ndarray, kinds: tuple[str, ...], seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the recording, and what cleaning should leave of it: drift is no artifact."""
    rng = np.random.default_rng(seed)
    truth = simulate_artifacts(seed, ARTIFACTS)
    selected = np.isin(truth.labels, kinds)
    artifacts = truth.mixing[:, selected] @ truth.sources[selected] + generate_electrode_artifacts(
        rng
    ) * ("faults" in kinds)
    expected = brain + generate_noise(rng, CHANNELS, 0.03, 200e-6) * ("drift" in kinds)
    return expected + artifacts, expected


def compute_snr_db(cleaned: np.ndarray, expected: np.ndarray, brain: np.ndarray) -> float:
    """Brain signal over error, above 0.1 Hz and in the average reference."""
    right, wrong = (
        apply_filter(x - x.mean(0), 0.1, "highpass") for x in (brain, cleaned - expected)
    )
    return min(10 * np.log10(right.var() / (wrong.var() + 1e-30)), BEST)


@Memory(Path(tempfile.gettempdir(), "streamica-benchmarks"), verbose=0).cache
def clean_with_mne(arguments: np.ndarray, *, notch: bool) -> list[np.ndarray]:
    """A notch if there is hum, pyprep's bad channels, extended Picard, and ICLabel."""
    from mne_icalabel import label_components
    from pyprep import NoisyChannels

    raw = mne.io.RawArray(arguments.copy(), INFO.copy())
    if notch:
        raw.notch_filter(50)
    noisy = NoisyChannels(raw, random_state=0)
    noisy.find_all_bads(ransac=False)
    raw.info["bads"] = noisy.get_bads()
    rank = CHANNELS - len(raw.info["bads"]) - 1
    raw.interpolate_bads().set_eeg_reference()
    fitted = raw.copy().filter(1, None)
    extended = {"ortho": False, "extended": True}
    ica = mne.preprocessing.ICA(rank, method="picard", fit_params=extended, random_state=0)
    actual = label_components(fitted, ica.fit(fitted), "iclabel")
    artifact = ~np.isin(actual["labels"], ["brain", "other"])
    choices = (
        np.flatnonzero(artifact & (actual["y_pred_proba"] > minimum)) for minimum in CERTAINTIES
    )
    return [ica.apply(raw.copy(), exclude=list(choice)).get_data() for choice in choices]


def compare_methods(brain: np.ndarray, kinds: tuple[str, ...], seed: int) -> list[float]:
    arguments, expected = create_hybrid_recording(brain, kinds, seed)
    raw = mne.io.RawArray(arguments, INFO.copy())
    result = streamica.separate(raw)
    streamica_value = [
        streamica.clean(result, drop="artifacts", recording=raw, full_band=baseline).get_data()
        for baseline in (False, True)
    ]
    outputs = [arguments, *streamica_value, *clean_with_mne(arguments, notch="line" in kinds)]
    return [compute_snr_db(output, expected, brain) for output in outputs]


def iter_rows(brains: list[np.ndarray]) -> Iterator[list[str]]:
    for case, kinds in CASES.items():
        figures = np.array(
            [compare_methods(brain, kinds, seed) for seed, brain in enumerate(brains)]
        )
        means = figures.mean(0)
        change = np.min(figures[:, 1] - figures[:, 0])
        yield [case, *(f"{mean:.1f}" for mean in (*means[:3], means[3:].max())), f"{change:+.1f}"]


def main() -> None:
    warnings.simplefilter("ignore")
    mne.set_log_level("error")
    logging.disable(logging.WARNING)
    rng = np.random.default_rng(0)
    brains = [read_background(path, rng) for path in sys.argv[1:]]
    brains = brains or [
        simulate_artifacts(100 + seed, ()).raw.get_data() for seed in range(SIMULATED)
    ]
    title = f"Brain signal over error in dB, at most {BEST:g}; the mean of {len(brains)} recordings"
    print_table(title, ["Artifacts", *METHODS, "streamica's least gain"], iter_rows(brains))


if __name__ == "__main__":
    main()
