"""The time and the error of one fit in memory, beside the peers, with a plot of both."""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import mne
import numpy as np
from matplotlib.figure import Figure
from sklearn.decomposition import FastICA as ScikitLearn

from benchmarks import mixtures
from benchmarks.accuracy import fit_picard
from benchmarks.mixtures import print_table
from streamica import FastICA
from streamica.ica.measures import convert_to_decibels, interference

IMAGE = Path(__file__).parents[1] / "docs" / "images" / "speed.png"
Method = Callable[[np.ndarray], np.ndarray]


def fit_estimator(kind: type, signal: np.ndarray, **options: object) -> np.ndarray:
    return kind(random_state=0, **options).fit(signal.T).components_


def fit_infomax(signal: np.ndarray) -> np.ndarray:
    raw = mne.io.RawArray(signal, mne.create_info(len(signal), 250, "eeg"))
    ica = mne.preprocessing.ICA(method="infomax", fit_params={"extended": True}, random_state=0)
    ica.fit(raw)
    return ica.unmixing_matrix_ @ ica.pca_components_ / ica.pre_whitener_.T


def fit_amica(signal: np.ndarray) -> np.ndarray:
    import jamica

    whitening, unmixing, _ = jamica.amica(signal, whiten=True, random_state=0, max_iter=300)
    return unmixing @ whitening


OURS = "streamica"
DEFAULT = "scikit-learn"
TUNED = "scikit-learn, float32 and `eigh`"
QUICK: dict[str, Method] = {
    OURS: partial(fit_estimator, FastICA),
    DEFAULT: partial(fit_estimator, ScikitLearn),
    TUNED: partial(fit_estimator, ScikitLearn, whiten_solver="eigh"),
    "the same on every tenth sample": lambda x: fit_estimator(
        ScikitLearn, x[:, ::10], whiten_solver="eigh"
    ),
}
ALL = QUICK | {
    "Picard": fit_picard,
    "MNE, extended Infomax": fit_infomax,
    "jamica, 300 iterations": fit_amica,
}
# Channels, samples, methods, and how many times as fast as DEFAULT and TUNED streamica should be.
CASES = [
    (8, 2000, QUICK, None),
    (16, 100_000, ALL, None),
    (16, 1_000_000, QUICK | {"Picard": fit_picard}, (12, 3)),
    (64, 1_000_000, QUICK, (20, 4)),
    (128, 250_000, QUICK, (8, 2)),
]


def time_method(method: Method, signal: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the median time of up to 21 runs within 3 s, and the matrix."""
    seconds: list[float] = []
    while sum(seconds) < 3 and len(seconds) < 21:
        start_time = time.perf_counter()
        unmixing = method(signal)
        seconds.append(time.perf_counter() - start_time)
    return float(np.median(seconds)), unmixing


def measure_methods(
    count: int, length: int, methods: dict[str, Method]
) -> dict[str, tuple[float, float]]:
    rng = np.random.default_rng([count, length])
    mixing = mixtures.draw_mixing(rng, count)
    signal = mixing @ mixtures.draw_sources(rng, mixtures.EASY.values(), count, length)
    actual = {}
    for name, method in methods.items():
        narrow = name == TUNED or name.startswith("the same")
        seconds, unmixing = time_method(method, signal.astype("f4") if narrow else signal)
        actual[name] = seconds, convert_to_decibels(interference(unmixing @ mixing).mean())
    return actual


def iter_rows(
    actual: dict[str, tuple[float, float]], targets: tuple[int, int] | None
) -> Iterator[list]:
    expected = dict(zip((DEFAULT, TUNED), targets or (), strict=False))
    for name, (seconds, error) in actual.items():
        target = f" (target {expected[name]})" if name in expected else ""
        yield [name, f"{seconds:.3g}", f"{seconds / actual[OURS][0]:.3g}{target}", f"{error:.1f}"]


def plot_results(results: dict[str, dict[str, tuple[float, float]]]) -> None:
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    axes = figure.subplots(1, len(results))
    for axis, (title, actual) in zip(axes, results.items(), strict=True):
        for number, name in enumerate(ALL):
            if name in actual:
                axis.plot(
                    *actual[name],
                    "*osv^DP"[number],
                    color=f"C{number}",
                    ms=14 if name == OURS else 7,
                    label=name.replace("`", ""),
                )
        axis.set(title=title, xscale="log", xlabel="seconds")
        axis.margins(0.15)
        axis.grid(alpha=0.3)
    axes[0].set_ylabel("interference, dB (lower is better)")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(IMAGE, dpi=110)


def main() -> None:
    warnings.simplefilter("ignore")
    mne.set_log_level("error")
    results = {}
    for count, length, methods, targets in CASES:
        title = f"{count} × {length:,}"
        results[title] = measure_methods(count, length, methods)
        header = ["Method", "Seconds", "Times streamica's", "Interference, dB"]
        print_table(title, header, iter_rows(results[title], targets))
    plot_results(dict(list(results.items())[1:]))


if __name__ == "__main__":
    main()
