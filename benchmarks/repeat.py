"""Components of real EEG that come back in the other half, and maps that one dipole explains.

    python -m benchmarks.repeat S001R0[3-8].edf

The files are runs of one person in PhysioNet's EEG Motor Movement/Imagery data set.
"""

import sys
import time
import warnings
from collections.abc import Iterator

import mne
import numpy as np
from scipy.optimize import linear_sum_assignment

import streamica
from benchmarks.accuracy import METHODS
from benchmarks.mixtures import print_table
from streamica.ica.measures import information_reduction

AMICA_ITERATIONS = 100  # Of its default 2,000, which take too long.


def fit_streamica(signal: np.ndarray) -> np.ndarray:
    return streamica.separate(signal, highpass=0, sources=False).mean_unmixing.values


def fit_amica(signal: np.ndarray) -> np.ndarray:

    whitening, unmixing, _ = fit_amica(
        signal, whiten=True, random_state=0, max_iter=AMICA_ITERATIONS
    )
    return unmixing if whitening is None else unmixing @ whitening


def read_runs(paths: list[str]) -> tuple[np.ndarray, mne.Info]:
    """Join the runs above 1 Hz, in µV, without the last second of each, which is padded."""
    runs = [mne.io.read_raw(path, preload=True).filter(1, None) for path in paths]
    mne.datasets.eegbci.standardize(runs[0])
    info = runs[0].set_montage("standard_1005").info
    return np.hstack([run.get_data(units="uV")[:, : -int(info["sfreq"])] for run in runs]), info


def compute_dipole_fields(info: mne.Info) -> np.ndarray:
    """Return (place, channel, 3): a basis of each place's dipoles in a sphere, 7 mm apart."""
    sphere = mne.make_sphere_model("auto", "auto", info)
    positions = mne.setup_volume_source_space(sphere=sphere, pos=7.0, mindist=2.0, exclude=0)
    lead = mne.make_forward_solution(info, None, positions, sphere, meg=False)["sol"]["data"]
    return np.linalg.qr((lead - lead.mean(0)).reshape(len(lead), -1, 3).swapaxes(0, 1)).Q


def count_dipolar(fields: np.ndarray, unmixing: np.ndarray) -> int:
    topographies = np.linalg.pinv(unmixing)
    topographies -= topographies.mean(0)
    return int(
        np.sum(
            np.square(fields.mT @ topographies).sum(1).max(0) > 0.9 * np.square(topographies).sum(0)
        )
    )


def iter_rows(eeg: np.ndarray, info: mne.Info) -> Iterator[list[str]]:
    first = np.arange(eeg.shape[1]) // int(10 * info["sfreq"]) % 2 == 0
    halves = (eeg[:, first], eeg[:, ~first])
    fields = compute_dipole_fields(info)
    n = len(eeg)
    for name, method in {"`separate`": fit_streamica, **METHODS, "jamica": fit_amica}.items():
        start_time = time.process_time()
        one, other = map(method, halves)
        seconds = (time.process_time() - start_time) / 2
        is_similar = np.abs(np.corrcoef(one @ eeg, other @ eeg)[:n, n:])
        repeat = np.sum(is_similar[linear_sum_assignment(is_similar, maximize=True)] > 0.9)
        dipolar = (count_dipolar(fields, one) + count_dipolar(fields, other)) / 2
        bits = (information_reduction(one, halves[1]) + information_reduction(other, halves[0])) / 2
        yield [name, str(repeat), f"{dipolar:.1f}", f"{bits:.2f}", f"{seconds:.1f}"]


def main() -> None:
    if not sys.argv[1:]:
        sys.exit(__doc__)
    warnings.simplefilter("ignore")
    mne.set_log_level("error")
    header = ["Method", "Repeat", "Dipolar", "Held-out MIR, bits", "CPU seconds a fit"]
    print_table(
        "Alternate stretches of 10 s, fitted apart", header, iter_rows(*read_runs(sys.argv[1:]))
    )


if __name__ == "__main__":
    main()
