"""One cold-start fit: initialize on a subsample, fit the scores, and maximize the likelihood."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamica.ica.arrays import Floats
from streamica.ica.contrasts import Contrast
from streamica.ica.density.scores import Scores
from streamica.ica.geometry import compute_inverse_sqrt, orthogonalize
from streamica.ica.kernels.score_statistics import accumulate_score_statistics
from streamica.ica.kernels.tiled_samples import TiledSamples
from streamica.ica.one_unit import Rule, deflate
from streamica.ica.solver import sparse_sources
from streamica.ica.solver.gradient import Gradient, compute_normalized_step_norm
from streamica.ica.solver.initialization import escape_saddles, find_initial_unmixing
from streamica.ica.solver.quasi_newton import LbfgsHistory

INITIALIZATION_ITERATIONS = 30
MAX_SADDLE_ESCAPES = 3
MAX_SUBSAMPLE_GROWTH = 12  # The largest ratio of consecutive subsample sizes.
# Iteration stops when a step's squared norm is below this fraction of its sampling variance: on a
# subsample, and on all samples.
SUBSAMPLE_TOLERANCE = 0.3
FINAL_TOLERANCE = 0.1
# Discrete sources have no sampling noise, so their iteration would never stop.
MIN_ROW_VARIANCE = 1e-8
# Below this rate, Newton's method converges as for independent sources.
FAST_CONTRACTION = 0.1
# The RMS change of the rows after which their densities are checked.
REFIT_DISTANCE = 0.03
# The divergence for each sample, above sampling noise, at which a density is refitted.
DIVERGENCE_TOLERANCE_NATS = 0.003

# Computes the gradient from samples, an unmixing matrix and a score table.
GradientFunction = Callable[[TiledSamples, Floats, Floats], Gradient]


@dataclass(frozen=True, kw_only=True)
class SolverSettings:
    """The solver's settings.

    Attributes
    ----------
    score : a fixed nonlinearity g, or None for each component's MGΓD
    refine_on_subsamples : whether to finish with Newton steps on the likelihood, without the
        orthogonality constraint
    tol : for a fixed score, the largest 1 − |cos| between a row and its update. Newton steps stop
        within their sampling noise at the default, and scale that tolerance in proportion
    orthogonalize : the symmetric orthogonalization of standard FastICA
    """

    score: Callable[[Floats], Floats] | None = None
    refine: bool = True
    max_iter: int = 200
    tol: float = 1e-4
    orthogonalize: Callable[[Floats], Floats] = orthogonalize


@dataclass(frozen=True)
class IcaFit:
    """An unmixing matrix for whitened samples, with the last gradient that led to it.

    Attributes
    ----------
    contraction_rate : the fraction of the squared error that remained after the last stage's first
        Newton step
    """

    unmixing: Floats
    scores: Scores
    gradient: Gradient
    n_iter: int
    converged: bool
    contraction_rate: float = 1.0


def choose_subsample_sizes(n_components: int, n_samples: int) -> list[int]:
    """Return the sizes of the growing subsamples, which end with all the samples.

    A search for n symmetric sources finds next to none in under about n² / 2 samples.
    """
    smallest = max(200 * n_components, 8000, n_components**2 * 3 // 4)
    if n_samples < 2 * smallest:
        return [n_samples]
    ratio = n_samples / smallest
    steps = 1 if ratio < 5 else max(math.ceil(math.log(ratio, MAX_SUBSAMPLE_GROWTH)), 2)
    return [round(smallest * ratio ** (i / steps)) for i in range(steps + 1)]


def fit_symmetric(
    subsamples: Sequence[TiledSamples], start: Floats, settings: SolverSettings
) -> IcaFit:
    """Separate whitened samples, given as growing subsamples that end with all of them."""
    subsamples = _drop_deficient_subsamples(subsamples)
    smallest = subsamples[0]
    n_components = len(start)
    if settings.score is not None:
        scores = Scores.from_function(settings.score, n_components)
        if settings.refine:
            refined = refine_on_subsamples(
                subsamples, _run_standard_fastica(subsamples[:1], start, scores, settings), settings
            )
            if not _has_collapsed(refined):
                return refined
        return _run_standard_fastica(subsamples, start, scores, replace(settings, refine=False))

    budget = min(INITIALIZATION_ITERATIONS, settings.max_iter)
    start = _apply_constraint(smallest, start, orthogonal=True)
    extra_iterations = settings.max_iter // 2 - budget
    gradient, n_iter = find_initial_unmixing(
        smallest, start, max_iter=budget, extra_iterations=max(extra_iterations, 0)
    )
    scores = Scores.fit(
        gradient.bin_probabilities, gradient.n_effective, map_function=smallest.map_function
    )
    initial = IcaFit(gradient.unmixing, scores, gradient, n_iter, converged=False)
    refined = refine_on_subsamples(
        subsamples[1:] or subsamples, _converge_past_saddles(smallest, initial, settings), settings
    )
    return _fit_sparse_sources(subsamples[-1], initial, refined, settings) or refined


def fit_by_deflation(
    subsamples: Sequence[TiledSamples],
    start: Floats,
    settings: SolverSettings,
    contrast: Contrast,
    rule: Rule,
) -> IcaFit:
    """Find the components one by one. For MGΓD scores, that is the start of a symmetric fit."""
    subsamples = _drop_deficient_subsamples(subsamples)
    rows = start
    n_iter = np.zeros(len(start), int)
    for samples in subsamples if settings.score and not settings.refine else subsamples[:1]:
        whitener = compute_inverse_sqrt(samples.covariance)
        white = samples.sample_components(whitener, samples.n_samples)
        deflation = deflate(
            white, rows, contrast, rule, max_iter=settings.max_iter, tol=settings.tol
        )
        rows = deflation.unmixing
        n_iter = np.maximum(n_iter, deflation.n_iter)
    if settings.score is None:
        return fit_symmetric(subsamples, rows @ whitener, settings)
    scores = Scores.from_function(settings.score, len(rows))
    gradient = Gradient(samples, rows @ whitener, scores.table)
    initial = IcaFit(gradient.unmixing, scores, gradient, int(n_iter.max()), deflation.converged)
    if not settings.refine:
        return initial
    # Each unit had `max_iter` passes of its own, and so has the refinement.
    converged = _converge_past_saddles(samples, replace(initial, n_iter=0), settings)
    refined = refine_on_subsamples(subsamples[1:] or subsamples, converged, settings)
    if _has_collapsed(refined):
        return initial
    return replace(refined, n_iter=max(refined.n_iter, initial.n_iter))


def refine_on_subsamples(
    subsamples: Sequence[TiledSamples], current: IcaFit, settings: SolverSettings
) -> IcaFit:
    """Maximize the likelihood from a nearby matrix, on each subsample in turn."""
    for samples in subsamples[:-1]:
        current = maximize_likelihood(samples, current, settings, is_final=False)
    return maximize_likelihood(subsamples[-1], current, settings, is_final=True)


def _fit_sparse_sources(
    samples: TiledSamples, initial: IcaFit, refined: IcaFit, settings: SolverSettings
) -> IcaFit | None:
    """Refit from the initialization if most sources are sparse and noise biased the likelihood."""
    is_sparse = sparse_sources.find_sparse_components(initial.gradient)
    if is_sparse.mean() <= 0.5:
        return None
    table = np.where(
        is_sparse[:, None, None], sparse_sources.SPARSE_SCORE_TABLE, initial.scores.table
    )
    scores = Scores(initial.scores.terms, table, is_adaptive=False)
    rotation = initial.unmixing @ np.linalg.inv(compute_inverse_sqrt(samples.covariance))
    fixed_point_fit = _run_standard_fastica(
        [samples], rotation, scores, replace(settings, refine=False)
    )
    unmixing = sparse_sources.remove_crosstalk(samples, fixed_point_fit.unmixing, is_sparse)
    is_biased = sparse_sources.has_more_crosstalk(samples, unmixing, is_sparse, refined.unmixing)
    if not (is_biased and sparse_sources.have_distinct_events(samples, unmixing)):
        return None
    return replace(
        fixed_point_fit, unmixing=unmixing if settings.refine else fixed_point_fit.unmixing
    )


def _drop_deficient_subsamples(levels: Sequence[TiledSamples]) -> Sequence[TiledSamples]:
    """Drop the subsamples that nearly lack a direction, such as that of a rare spike."""
    *subsamples, full_set = levels
    if not subsamples:
        return levels
    whitener = compute_inverse_sqrt(full_set.covariance)
    min_eigenvalues = [
        np.linalg.eigvalsh(whitener @ subsample.covariance @ whitener)[0]
        for subsample in subsamples
    ]
    return [
        *(
            subsample
            for subsample, eigenvalue in zip(subsamples, min_eigenvalues, strict=True)
            if eigenvalue > 0.1
        ),
        full_set,
    ]


def _has_collapsed(current: IcaFit) -> bool:
    """Whether two rows have converged to the same source.

    A fixed score corresponds to no proper density, so a sparse source can attract every row that
    starts near it. Only the orthogonality constraint then keeps them apart.
    """
    return bool(np.abs(current.gradient.covariance - np.eye(len(current.unmixing))).max() > 0.9)


def _converge_past_saddles(
    samples: TiledSamples, current: IcaFit, settings: SolverSettings
) -> IcaFit:
    """Maximize the likelihood, and restart from any saddle point that is detected."""
    for _ in range(MAX_SADDLE_ESCAPES):
        current = maximize_likelihood(samples, current, settings, is_final=False)
        rotated = escape_saddles(samples, current.unmixing, current.gradient.excess_information)
        if rotated is None or current.n_iter >= settings.max_iter:
            break
        current = replace(current, unmixing=rotated, converged=False, contraction_rate=1.0)
    return current


def _get_iteration_limit(settings: SolverSettings, n_iter: int, *, is_final: bool) -> int:
    """Each stage but the last leaves half of the remaining iterations to those after it."""
    return settings.max_iter if is_final else (n_iter + settings.max_iter + 1) // 2


def _run_standard_fastica(
    subsamples: Sequence[TiledSamples], start: Floats, scores: Scores, settings: SolverSettings
) -> IcaFit:
    """Iterate W ← E[g(Wz)zᵀ] − diag(E[g′])·W with symmetric orthogonalization."""
    n_iter = 0
    rotation = settings.orthogonalize(start)
    for samples in subsamples:
        whitener = compute_inverse_sqrt(samples.covariance)
        changes = [0.0]
        # At least one iteration uses all samples, even if max_iter is exhausted.
        for _ in range(
            max(
                _get_iteration_limit(settings, n_iter, is_final=samples is subsamples[-1]) - n_iter,
                1,
            )
        ):
            previous = rotation
            n_iter = n_iter + 1
            statistics = accumulate_score_statistics(samples, previous @ whitener, scores.table)
            rotation = settings.orthogonalize(
                statistics.cross_moment @ whitener - statistics.mean_derivative[:, None] * previous
            )
            changes.append(abs(1 - float(np.abs(np.vecdot(rotation, previous)).min())))
            contraction = min(changes[-1] / (changes[-2] + 1e-30), 1)
            # If Newton steps follow, the next change is extrapolated to save one pass.
            if converged := changes[-1] * (contraction if settings.refine else 1) < settings.tol:
                break
    gradient = Gradient(samples, previous @ whitener, scores.table, statistics)
    n_iter = min(n_iter, settings.max_iter)
    return IcaFit(rotation @ whitener, scores, gradient, n_iter, converged, contraction)


def maximize_likelihood(
    samples: TiledSamples,
    current: IcaFit,
    settings: SolverSettings,
    *,
    is_final: bool,
    compute_gradient: GradientFunction = Gradient,
) -> IcaFit:
    """Take L-BFGS steps until a step is small relative to its sampling noise."""
    unmixing = current.unmixing
    scores = current.scores
    gradient = current.gradient
    n_iter = current.n_iter
    n_components = len(unmixing)
    orthogonal = not settings.refine
    limit = _get_iteration_limit(settings, n_iter, is_final=is_final)
    tolerance = (
        (FINAL_TOLERANCE if is_final else SUBSAMPLE_TOLERANCE) * settings.tol / SolverSettings.tol
    )
    history = LbfgsHistory()
    converged = False
    distance_since_refit = np.inf
    refit_distance = REFIT_DISTANCE
    contraction = current.contraction_rate
    step_norms = []
    # One pass over all samples suffices if the previous stage converged in a single step.
    may_extrapolate = is_final and contraction < FAST_CONTRACTION
    while n_iter < limit and not converged:
        gradient = compute_gradient(
            samples, _apply_constraint(samples, unmixing, orthogonal), scores.table
        )
        n_iter += 1
        if is_refit_due := distance_since_refit > refit_distance:
            n_effective = gradient.n_effective
            distance_since_refit = 0.0
            damping = np.full((n_components, n_components), n_components / n_effective)
            noise = (
                gradient.estimate_step_variance(damping, orthogonal=orthogonal)
                + MIN_ROW_VARIANCE / n_components
            )
        step = history.compute_step(gradient, damping, orthogonal=orthogonal)
        unmixing = gradient.unmixing - step @ gradient.unmixing
        distance_since_refit += float(np.sqrt(np.vdot(step, step) / n_components))
        step_norms.append(step_norm := compute_normalized_step_norm(step, noise))
        if len(step_norms) == 2:
            contraction = min(step_norms[1] / (step_norms[0] + 1e-30), 1)
        is_extrapolated = (
            may_extrapolate
            and step_norm * contraction < tolerance * SUBSAMPLE_TOLERANCE / FINAL_TOLERANCE
        )
        converged = is_extrapolated or step_norm < tolerance
        may_extrapolate = False
        if is_refit_due and not is_extrapolated:
            refitted = scores.refit_if_needed(
                gradient.bin_probabilities,
                n_effective,
                divergence_tolerance=DIVERGENCE_TOLERANCE_NATS,
                map_function=samples.map_function,
            )
            if refitted is not scores:
                # Exponential backoff, or a density and its row could oscillate indefinitely.
                scores = refitted
                refit_distance = 1.3 * refit_distance
                converged = converged and not is_final and len(step_norms) > 1
                history.discard_previous_gradient()
    unmixing = _apply_constraint(samples, unmixing, orthogonal)
    return IcaFit(unmixing, scores, gradient, n_iter, converged, contraction)


def _apply_constraint(samples: TiledSamples, unmixing: Floats, orthogonal: bool) -> Floats:
    """Give the components unit variance and, if `orthogonal`, no correlation."""
    if orthogonal:
        return compute_inverse_sqrt(unmixing @ samples.covariance @ unmixing.T) @ unmixing
    return samples.normalize_rows(unmixing)
