"""One iteration, beside its two matrix products alone and beside one of scikit-learn's."""

import timeit
import warnings
from collections.abc import Callable

import numpy as np
from sklearn.decomposition import FastICA as ScikitLearn
from threadpoolctl import threadpool_limits

from benchmarks.mixtures import print_table
from streamica.estimator.threads import open_thread_pool
from streamica.ica.density.scores import Scores
from streamica.ica.kernels.score_statistics import accumulate_score_statistics
from streamica.ica.kernels.tiled_samples import ChannelScaling, TiledSamples

SIZES = [(8, 2**20), (32, 2**19), (64, 2**18), (128, 2**17), (256, 2**16)]


def measure_milliseconds(job: Callable[[], object], repeat: int = 9) -> float:
    return 1e3 * min(timeit.repeat(job, number=1, repeat=repeat))


def time_sklearn_iteration(signal: np.ndarray) -> float:
    """Time fits of two lengths, so that what both spend outside the iterations cancels."""

    def fit(max_iter: int) -> float:
        ica = ScikitLearn(whiten=False, tol=0, max_iter=max_iter, random_state=0)
        return measure_milliseconds(lambda: ica.fit(signal.T), repeat=3)

    return (fit(6) - fit(1)) / 5


def compare_iterations(n: int, length: int) -> list[str]:
    rng = np.random.default_rng(0)
    signal = rng.laplace(0, 0.5**0.5, (n, length))
    units = ChannelScaling(np.zeros(n), np.ones(n))
    unmixing = np.linalg.qr(rng.normal(size=(n, n)))[0].astype(np.float32)
    table = Scores.from_function(np.tanh, n).table
    full = signal.astype(np.float32)
    samples = TiledSamples.from_signal(signal, units)
    room = np.empty_like(full)
    with threadpool_limits(1):
        streamica_value = measure_milliseconds(
            lambda: accumulate_score_statistics(samples, unmixing, table)
        )
        bare = measure_milliseconds(lambda: np.dot(unmixing, full, room) @ full.T)
        tiles = samples.tile_groups[0].values
        tiled = measure_milliseconds(lambda: [unmixing @ tile @ tile.T for tile in tiles])
    with open_thread_pool(signal.size) as item:
        shared = TiledSamples.from_signal(signal, units, map_function=item)
        threaded = measure_milliseconds(
            lambda: accumulate_score_statistics(shared, unmixing, table)
        )
    peer = time_sklearn_iteration(signal)
    ratios = [f"{streamica_value / bare:.2f}", f"{streamica_value / tiled:.2f}"]
    both = [f"{threaded:.1f}", f"{peer:.0f}", f"{peer / threaded:.1f}"]
    return [f"{n} × {length:,}", f"{streamica_value:.1f}", *ratios, *both]


def main() -> None:
    warnings.simplefilter("ignore")
    one_core = ["One core, ms", "Over the bare products", "Over the products on tiles"]
    all_cores = ["All cores, ms", "scikit-learn, ms", "Times scikit-learn"]
    print_table(
        "One iteration", ["Size", *one_core, *all_cores], (compare_iterations(*s) for s in SIZES)
    )


if __name__ == "__main__":
    main()
