"""The `FastICA` estimator."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm
from sklearn.decomposition import FastICA as Peer
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import mixtures
from streamica.estimator import FastICA

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def sources(rng):
    return mixtures.draw_standardized(rng)


@pytest.fixture
def mixing(rng):
    return mixtures.draw_square_mixing(rng, 4)


@pytest.fixture
def X(sources, mixing):
    return (mixing @ sources).T


def compute_worst_correlation(actual, sources):
    both = np.corrcoef(sources, actual.T)
    return np.abs(both[: len(sources), len(sources) :]).max(1).min()


def evaluate_cube(x, gain=1):
    return gain * x**3, gain * np.mean(3 * x**2, axis=-1)


@pytest.mark.parametrize("algorithm", ["parallel", "deflation", "gradient"])
@pytest.mark.parametrize("fun", ["mggd", "logcosh", "exp", "cube", evaluate_cube])
@pytest.mark.parametrize("refine", [True, False])
def test_fit_any_method_separates(X, mixing, algorithm, fun, refine):
    ica = FastICA(algorithm=algorithm, fun=fun, refine=refine, random_state=0)

    actual = ica.fit_transform(X)

    assert mixtures.compute_gain_interference_db(ica.components_ @ mixing) < (
        -35 if fun == "mggd" else -23
    )
    np.testing.assert_allclose(actual.std(0), 1, atol=1e-5)
    np.testing.assert_allclose(ica.inverse_transform(actual), X, atol=1e-10)


@pytest.mark.parametrize("whiten", ["unit-variance", "arbitrary-variance"])
@pytest.mark.parametrize(
    ("options", "streamica_value"),
    [
        ({"fun": "logcosh", "fun_args": {"alpha": 1.5}}, {}),
        ({"fun": "exp", "n_components": 3}, {"orthogonalization": "iterative"}),
        ({"fun": evaluate_cube, "fun_args": {"gain": 2}}, {}),
        ({"fun": "logcosh", "algorithm": "deflation"}, {}),
    ],
)
def test_fit_fixed_contrast_without_refinement_matches_sklearn(X, whiten, options, streamica_value):
    n = options.get("n_components", 4)
    options = {**options, "whiten": whiten, "w_init": np.eye(n) + 0.2, "tol": 1e-7}

    ica = FastICA(refine=False, **options, **streamica_value).fit(X)
    peer = Peer(**options).fit(X)

    signs = np.sign(np.sum(ica.components_ * peer.components_, axis=1))
    np.testing.assert_allclose(signs * (ica.components_ @ peer.mixing_), np.eye(n), atol=3e-3)
    np.testing.assert_allclose(ica.whitening_, peer.whitening_, rtol=1e-3, atol=1e-6)
    np.testing.assert_allclose(ica.mean_, peer.mean_, atol=1e-12)


def test_estimator_works_in_dataframe_pipeline_and_pickles(X, sources):
    frame = pd.DataFrame(X, columns=list("abcd"))
    pipeline = make_pipeline(StandardScaler(), FastICA(random_state=0)).set_output(
        transform="pandas"
    )

    actual = pickle.loads(pickle.dumps(pipeline.fit(frame))).transform(frame)

    assert list(actual.columns) == [f"fastica{i}" for i in range(4)]
    assert compute_worst_correlation(actual.to_numpy(), sources) > 0.999


def test_fit_neither_modifies_nor_retains_input(X):
    X.flags.writeable = False

    assert len(pickle.dumps(FastICA(random_state=0).fit(X))) < X.nbytes / 10


def test_fit_is_independent_of_thread_count(rng):
    X = mixtures.draw_standardized(rng, length=150_000).T

    with threadpool_limits(1):
        one = FastICA(random_state=0).fit(X)
    with threadpool_limits(2):
        two = FastICA(random_state=0).fit(X)

    np.testing.assert_array_equal(one.components_, two.components_)


@pytest.mark.parametrize("algorithm", ["parallel", "deflation", "gradient"])
@pytest.mark.parametrize("options", [{}, {"fun": "exp"}, {"fun": "exp", "refine": False}])
def test_fit_without_convergence_warns(X, algorithm, options):
    ica = FastICA(algorithm=algorithm, max_iter=1, tol=1e-9, random_state=0, **options)

    with pytest.warns(ConvergenceWarning, match="did not converge") as caught:
        ica.fit(np.tile(X, (3, 1)))

    assert (ica.converged_, ica.n_iter_, caught[0].filename) == (False, 1, __file__)


def test_densities_describe_the_components(X):
    ica = FastICA(random_state=0).fit(X)

    for density, actual in zip(ica.densities_, ica.transform(X).T, strict=True):
        deciles = np.linspace(0.1, 0.9, 9)
        np.testing.assert_allclose(density.cdf(np.quantile(actual, deciles)), deciles, atol=0.03)


def test_explained_variance_is_of_sources_and_sorted(sources):
    angle = np.radians(20)
    topographies = np.array([[1, 3 * np.cos(angle)], [0, 3 * np.sin(angle)]])

    ica = FastICA(random_state=0).fit((-topographies @ sources[:2]).T)

    assert ica.explained_variance_ratio_ == pytest.approx([0.9, 0.1], abs=0.02)
    np.testing.assert_allclose(ica.mixing_, topographies[:, ::-1], atol=0.05)


def apply_average_reference(X):
    five = np.c_[X, X[:, 0] - 2 * X[:, 1]]
    return five - five.mean(1, keepdims=True)


REDUNDANT = {
    "average reference": apply_average_reference,
    "in float32": lambda X: (apply_average_reference(X) + 1000).astype(np.float32),
    "in int16": lambda X: (300 * apply_average_reference(X)).round().astype(np.int16),
    "duplicated": lambda X: X[:, [0, 1, 2, 3, 1]],
    "flat": lambda X: np.c_[0 * X[:, 0], X, 0 * X[:, 0] + 7],
}
ODD_UNITS = {
    "tesla": lambda X: (1e-13 * X).astype(np.float32),
    "tesla beside volts": lambda X: X * [1e-13, 1e-13, 1e-5, 1e-1],
    "offset": lambda X: (X + 5000).astype(np.float32),
    "int16 near full scale": lambda X: (300 * X + 28_000).round().astype(np.int16),
    "objects": lambda X: X.astype(object),
}


@pytest.mark.parametrize("defect", REDUNDANT)
def test_fit_redundant_features_give_no_ghost_component(X, sources, defect):
    defective = REDUNDANT[defect](X)

    with pytest.warns(UserWarning, match="Pass n_components=4"):
        actual = FastICA(random_state=0).fit_transform(defective)

    assert compute_worst_correlation(actual, sources) > 0.999
    np.testing.assert_array_equal(FastICA(4, random_state=0).fit_transform(defective), actual)


@pytest.mark.parametrize("defect", ODD_UNITS)
def test_fit_is_invariant_to_units_and_offsets(X, sources, defect):
    assert (
        compute_worst_correlation(
            FastICA(random_state=0).fit_transform(ODD_UNITS[defect](X)), sources
        )
        > 0.999
    )


def test_fit_truncation_keeps_local_sources(rng):
    sources = mixtures.draw_standardized(rng, mixtures.VARIED_DISTRIBUTIONS * 5)
    topographies = np.exp(-((np.arange(300)[:, None] - np.linspace(5, 100, 20)) ** 2) / 8)
    X = (topographies @ sources + 0.02 * rng.normal(size=(300, 10_000))).T

    assert compute_worst_correlation(FastICA(20, random_state=0).fit_transform(X), sources) > 0.99


def test_fit_excludes_transients_and_padding(rng, X, mixing):
    X = X + 50
    X[2000:2050] += 1000 * rng.normal(size=(50, 4))
    X[7001:] = 0

    ica = FastICA(random_state=0).fit(X)

    assert mixtures.compute_gain_interference_db(ica.components_ @ mixing) < -35
    assert 6900 < ica.n_samples_seen_ < 7001 - 50
    np.testing.assert_allclose(ica.mean_, X[:7001].mean(0))


def test_fit_keeps_heavy_tail_of_source(sources, mixing):
    sources[0, 5000] = 3000

    ica = FastICA(random_state=0)
    actual = ica.fit_transform((mixing @ sources).T)

    assert ica.n_samples_seen_ == 10_000
    assert compute_worst_correlation(actual, sources) > 0.999


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("row", [0, 4321, 9999])
def test_fit_missing_value_is_refused_with_remedy(X, value, row):
    X[row, 2] = value

    with pytest.raises(ValueError, match=r"NaN or infinity.*streamica\.separate"):
        FastICA().fit(X)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"fun": np.tanh}, "must return a pair"),
        ({"fun": lambda x: (np.where(x > 9, np.inf, x), 1)}, "must be finite"),
        ({"fun": "tanh"}, "'fun' parameter"),
        ({"w_init": np.ones((4, 4))}, "invertible"),
    ],
)
def test_fit_invalid_parameter_is_named(X, options, cause):
    with pytest.raises(ValueError, match=cause):
        FastICA(**options).fit(X)


def test_fit_constant_data_is_refused():
    with pytest.raises(ValueError, match="nothing to separate"):
        FastICA().fit(np.ones((50, 3)))


def generate_blocks(rng, mixings, length=2000):
    return (
        (
            mixing
            @ mixtures.draw_standardized(
                rng, mixtures.VARIED_DISTRIBUTIONS * (len(mixing) // 4), length
            )
        ).T
        + 9
        for mixing in mixings
    )


def test_partial_fit_pools_blocks_and_keeps_order_sign_and_scale(rng):
    mixing = mixtures.draw_square_mixing(rng, 12)
    ica = FastICA(random_state=0)
    stream = generate_blocks(rng, [mixing] * 30)
    first = ica.partial_fit(next(stream)).components_ @ mixing

    for block in stream:
        ica.partial_fit(block)

    last = ica.components_ @ mixing
    assert (
        mixtures.compute_gain_interference_db(last)
        < mixtures.compute_gain_interference_db(first) - 10
    )
    assert np.mean(ica.interference_db_) == pytest.approx(
        mixtures.compute_gain_interference_db(last), abs=3
    )
    assert ica.n_samples_seen_ == 60_000
    np.testing.assert_allclose(last, first, atol=0.1)
    np.testing.assert_allclose(ica.mean_, 9)


def test_partial_fit_after_fit_follows_drift(rng, X, mixing):
    refinement = np.triu(np.ones((4, 4)), 1)
    mixings = [mixing @ expm(t * (refinement - refinement.T)) for t in np.linspace(0, 0.6, 40)]
    ica = FastICA(random_state=0).fit(X)
    first = ica.components_ @ mixing

    for block in generate_blocks(rng, mixings):
        ica.partial_fit(block)

    last = ica.components_ @ mixings[-1]
    assert mixtures.compute_gain_interference_db(last) < -28
    np.testing.assert_allclose(last / np.abs(last).max(1, keepdims=True), first, atol=0.1)


def test_partial_fit_needs_constant_memory(rng, mixing):
    ica = FastICA(fun="logcosh", random_state=0)
    sizes = []
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
        for i, block in enumerate(generate_blocks(rng, [mixing] * 300, length=400)):
            ica.partial_fit(block)
            if i in (220, 299):
                sizes.append(len(pickle.dumps(ica)))

    assert sizes[1] < 1.01 * sizes[0]


def test_partial_fit_buffers_small_batches_and_survives_invalid_ones(X, mixing):
    ica = FastICA(random_state=0).partial_fit(X[:200])
    with pytest.raises(ValueError, match="NaN"):
        ica.partial_fit(np.full((1, 4), np.nan))

    for batch in np.split(X[200:], 98):
        ica.partial_fit(batch)
    ica.partial_fit(np.zeros((1000, 4)))

    assert ica.n_samples_seen_ == len(X)
    assert mixtures.compute_gain_interference_db(ica.components_ @ mixing) < -33


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_fit_many_more_features_than_samples_avoids_feature_covariance(rng, dtype):
    sources = rng.uniform(size=(300, 3))
    topographies = rng.normal(size=(3, 10_000))
    rows = (sources @ topographies + 5 + 0.1 * rng.normal(size=(300, 10_000))).astype(dtype)

    tracemalloc.start()
    ica = FastICA(3, random_state=0).fit(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    actual = ica.transform(rows)
    assert peak < 200e6
    assert np.abs(np.corrcoef(sources.T, actual.T)[:3, 3:]).max(1).min() > 0.98
    assert np.std(ica.inverse_transform(actual) - rows) < 0.101
    assert (ica.mixing_.max(0) > -ica.mixing_.min(0)).all()
