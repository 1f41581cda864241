"""`FastICA`, a drop-in replacement for scikit-learn's."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from streamica.estimator import inputs
from streamica.estimator.model import Model
from streamica.estimator.parameters import ORTHOGONALIZATIONS, validate_parameters
from streamica.estimator.threads import open_thread_pool
from streamica.ica.arrays import Floats
from streamica.ica.contrasts import Contrast
from streamica.ica.one_unit import RULES
from streamica.ica.solver.fit import SolverSettings, fit_by_deflation, fit_symmetric
from streamica.ica.solver.input_preparation import PreparedInput, prepare_input

FLOAT_DTYPES = [np.float64, np.float32]
MIN_BLOCK_ROWS_PER_FEATURE = 100


class FastICA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Independent component analysis, with a score that adapts to each component.

    Parameters
    ----------
    n_components : int, default=None
        By default the rank of X. Fewer reduces X by PCA.
    algorithm : {"parallel", "deflation", "gradient"}, default="parallel"
        Symmetric FastICA; the one-unit fixed point; or the one-unit gradient rule.
    whiten : {"unit-variance", "arbitrary-variance", False}, default="unit-variance"
        False declares X centred and white. "arbitrary-variance" gives sources of unit norm.
    fun : {"mggd", "logcosh", "exp", "cube", "skew"} or callable, default="mggd"
        "mggd" fits a density to each component and uses its score. A callable takes an array
        and returns g of each element, and the mean of g′ over the last axis.
    fun_args : dict, default=None
        Passed to a callable. logcosh takes ``{"alpha": 1.0}``, from 1 to 2.
    max_iter : int, default=200
        The most passes over the samples.
    tol : float, default=1e-4
        A fixed point has converged when no row rotates by more than this in ``1 − |cos|``.
        Newton steps stop within their sampling noise at the default, and otherwise in proportion.
    w_init : array of shape (n_components, n_components), default=None
        The first unmixing matrix of the whitened data. Components then keep its order and signs.
    whiten_solver : {"svd", "eigh"}, default="svd"
        Has no effect: the covariance is always decomposed, in the precision that it needs.
    random_state : int or RandomState, default=None
        Draws the first matrix.
    refine : bool, default=True
        Close with Newton steps on the likelihood. With "mggd", these also use the time structure
        of consecutive rows, if there is any. False leaves exactly uncorrelated sources.
    orthogonalization : {"eigh", "iterative"}, default="eigh"
        How symmetric FastICA with a fixed `fun` makes its matrix orthogonal.

    Attributes
    ----------
    components_ : (n_components, n_features)
        The unmixing matrix, whitening included, with the strongest component first.
    mixing_ : (n_features, n_components)
        The pseudo-inverse of ``components_``.
    mean_ : (n_features,)
        Absent if ``whiten=False``.
    whitening_ : (n_components, n_features)
        Absent if ``whiten=False``.
    explained_variance_ratio_ : (n_components,)
        The variance of each component's part of X, as a fraction of the variance of X.
    interference_db_ : (n_components,)
        The predicted power of the other sources in each component, relative to its own.
    identifiable_ : (n_components,)
        False for components that cannot be told apart, such as two Gaussian ones.
    densities_ : list of MGGD, or None for a fixed `fun`
        Of each component at unit variance.
    n_iter_ : int
        The number of iterations, most of which are on subsamples.
    converged_ : bool
        If False, a ``ConvergenceWarning`` was issued.
    n_samples_seen_ : int
        The rows that were fitted: all but extreme transients and runs of zeros.

    Examples
    --------
    >>> import numpy as np
    >>> from streamica import FastICA
    >>> rng = np.random.default_rng(0)
    >>> X = rng.laplace(size=(5000, 3)) @ rng.normal(size=(3, 3))
    >>> FastICA(random_state=0).fit_transform(X).shape
    (5000, 3)
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        algorithm: str = "parallel",
        whiten: str | bool = "unit-variance",
        fun: str | inputs.Nonlinearity = "mggd",
        fun_args: dict[str, Any] | None = None,
        max_iter: int = 200,
        tol: float = 1e-4,
        w_init: ArrayLike | None = None,
        whiten_solver: str = "svd",
        random_state: int | np.random.RandomState | None = None,
        refine: bool = True,
        orthogonalization: str = "eigh",
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.whiten = whiten
        self.fun = fun
        self.fun_args = fun_args
        self.max_iter = max_iter
        self.tol = tol
        self.w_init = w_init
        self.whiten_solver = whiten_solver
        self.random_state = random_state
        self.refine = refine
        self.orthogonalization = orthogonalization

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Fit X of shape (n_samples, n_features), discarding any earlier fit."""
        samples = self._validate_input(X, reset=True, ensure_min_samples=2)
        self._set_fitted_attributes(self._fit_model(samples), samples)
        self._buffered_rows = samples[:0].copy()
        self._is_streaming = True
        return self

    def partial_fit(self, X: ArrayLike, y: None = None) -> Self:
        """Update the fit with the next block of a stream, in constant memory.

        The first block fixes the components' number, order, sign and scale. Later blocks refine the
        unmixing while the mixing is stationary, and track its drift and its change points. Rows are
        buffered until there are 100 for each feature. Until then, each call refits the buffered
        rows.
        """
        is_first_call = not hasattr(self, "_model")
        samples = self._validate_input(
            X, reset=is_first_call, ensure_min_samples=2 if is_first_call else 1
        )
        assert_all_finite(samples, input_name="X")
        if not is_first_call and len(self._buffered_rows):
            samples = np.concatenate([self._buffered_rows, samples])
        is_full_block = len(samples) >= MIN_BLOCK_ROWS_PER_FEATURE * samples.shape[1]
        is_streaming = not is_first_call and self._is_streaming
        if not is_streaming:
            model = self._fit_model(samples)
            self._set_fitted_attributes(
                self._fit_next_block(model.reset_moments(), samples) if is_full_block else model,
                samples,
            )
        elif is_full_block:
            self._set_fitted_attributes(self._fit_next_block(self._model, samples), samples)
        self._buffered_rows = samples[: 0 if is_full_block else None].copy()
        self._is_streaming = is_streaming or is_full_block
        return self

    def transform(self, X: ArrayLike, copy: bool = True) -> Floats:
        """Return the sources, (n_samples, n_components). X is never changed, whatever `copy` is."""
        check_is_fitted(self)
        samples = validate_data(self, X, dtype=FLOAT_DTYPES, reset=False)
        sources: Floats = (samples - self.mean_ if self.whiten else samples) @ self.components_.T
        return sources

    def inverse_transform(self, X: ArrayLike, copy: bool = True) -> Floats:
        """Mix sources of shape (n_samples, n_components) back into features."""
        check_is_fitted(self)
        mixed: Floats = check_array(X, dtype=FLOAT_DTYPES) @ self.mixing_.T
        return mixed + self.mean_ if self.whiten else mixed

    def _validate_input(self, X: ArrayLike, **checks: Any) -> Any:
        """Keep integers, whose quantization bounds the rank. NaN is detected later, without an
        extra pass.
        """
        validate_parameters(vars(self))
        # Checking an array that needs no conversion would be a tenth of a small fit.
        needs_no_conversion = (
            type(X) is np.ndarray and X.ndim == 2 and X.dtype in FLOAT_DTYPES and min(X.shape) > 1
        )
        samples = validate_data(
            self, X, skip_check_array=needs_no_conversion, ensure_all_finite=False, **checks
        )
        return (
            samples
            if samples.dtype in FLOAT_DTYPES or samples.dtype.kind in "iu"
            else samples.astype(np.float64)
        )

    def _resolve_settings(self) -> tuple[SolverSettings, Contrast]:
        contrast = inputs.resolve_contrast(self.fun, self.fun_args or {})
        settings = SolverSettings(
            score=None if self.fun == "mggd" else contrast.score,
            refine=self.refine,
            max_iter=self.max_iter,
            tol=self.tol,
            orthogonalize=ORTHOGONALIZATIONS[self.orthogonalization],
        )
        return settings, contrast

    def _fit_model(self, samples: Any) -> Model:
        basis = inputs.compute_sample_basis(samples) if self.whiten else None
        signal = _convert_to_signal(samples, basis)
        is_integer = samples.dtype not in FLOAT_DTYPES and basis is None
        # The subsamples need only be irregular, so a given `w_init` decides the result.
        rng = np.random.default_rng(0)
        with open_thread_pool(samples.size) as map_function:
            prepared = prepare_input(signal, rng, map_function=map_function)
            model = self._fit_prepared(prepared, rng, is_integer=is_integer)
            if len(prepared.transient_indices) and model.explains_transients(
                signal[:, prepared.transient_indices]
            ):
                prepared = prepare_input(
                    signal, rng, map_function=map_function, keep_transients=True
                )
                model = self._fit_prepared(prepared, rng, is_integer=is_integer, previous=model)
            if self.fun == "mggd":
                model = model.refine_temporally(prepared, self._resolve_settings()[0])
        model = model if basis is None else replace(model, basis=basis)
        return model.order_components() if self.w_init is None else model

    def _fit_prepared(
        self,
        prepared: PreparedInput,
        rng: np.random.Generator,
        *,
        is_integer: bool,
        previous: Model | None = None,
    ) -> Model:
        settings, contrast = self._resolve_settings()
        requested = self.n_components if self.whiten else None
        whitening = inputs.fit_whitening(prepared, requested, is_integer=is_integer)
        subsamples = prepared.create_subsamples(whitening.matrix, rng)
        if previous and len(previous.unmixing) == len(whitening.matrix):
            # Unit rows, since the tails have changed each source's variance.
            start = subsamples[-1].normalize_rows(
                previous.unmixing @ previous.whitening.matrix @ whitening.dewhitening_matrix
            )
            subsamples = subsamples[-1:]
        else:
            start = self._get_initial_unmixing(whitening.dewhitening_matrix)
        if self.algorithm == "parallel":
            fit = fit_symmetric(subsamples, start, settings)
        else:
            fit = fit_by_deflation(subsamples, start, settings, contrast, RULES[self.algorithm])
        return Model.from_fit(fit, whitening, prepared, refined=self.refine)

    def _get_initial_unmixing(self, dewhitening_matrix: Floats) -> Floats:
        """Return the first matrix for whitened data. Even data declared white is whitened."""
        n_features, n_components = dewhitening_matrix.shape
        if self.whiten:
            return inputs.get_initial_unmixing(self.w_init, n_components, self.random_state)
        if self.n_components is not None:
            inputs.warn_at_caller("Ignoring n_components with whiten=False.")
        return (
            inputs.get_initial_unmixing(self.w_init, n_features, self.random_state)[:n_components]
            @ dewhitening_matrix
        )

    def _fit_next_block(self, model: Model, samples: Any) -> Model:
        expected_block_samples = MIN_BLOCK_ROWS_PER_FEATURE * samples.shape[1]
        return model.fit_next_block(
            _convert_to_signal(samples, model.basis),
            self._resolve_settings()[0],
            expected_block_samples=expected_block_samples,
        )

    def _set_fitted_attributes(self, model: Model, samples: Any) -> None:
        dtype = samples.dtype if samples.dtype in FLOAT_DTYPES else np.float64
        gain = 1 / model.source_norm if self.whiten == "arbitrary-variance" else 1.0
        mixing = model.mixing
        whitening_matrix = model.expand_to_features(model.whitening.matrix.T).T
        self.components_ = self._unmixing = (gain * model.unmixing @ whitening_matrix).astype(dtype)
        self.mixing_ = (mixing / gain).astype(dtype)
        if self.whiten:
            self.mean_ = model.expand_to_features(model.mean).astype(dtype)
            self.whitening_ = (whitening_matrix / model.source_norm).astype(dtype)
            self._unmixing = (gain * model.source_norm * model.unmixing).astype(dtype)
        self.explained_variance_ratio_ = np.sum(mixing**2, 0) / np.trace(model.moments.covariance)
        self.interference_db_ = model.reliability.interference_db
        self.identifiable_ = model.reliability.identifiable
        self._model = model
        self.densities_ = model.densities
        self.n_iter_ = model.n_iter
        self.converged_ = model.converged
        self.n_samples_seen_ = model.moments.n_samples
        if not model.converged:
            inputs.warn_at_caller(
                "FastICA did not converge. Consider increasing tolerance or the maximum number "
                "of iterations. interference_db_ says how far to trust each component.",
                ConvergenceWarning,
            )

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _convert_to_signal(samples: Any, basis: Floats | None) -> Floats:
    signal: Floats = samples.T if samples.dtype in FLOAT_DTYPES else samples.T.astype(np.float64)
    return signal if basis is None else (basis.T @ signal).astype(signal.dtype)
