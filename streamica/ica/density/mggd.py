"""The mixture of generalised gamma densities (MGΓD) of Waheed et al. (2011), as a distribution."""

import math
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from streamica.ica.arrays import Floats
from streamica.ica.density.terms import compute_log_terms, lgamma

Seed = int | np.random.Generator | np.random.RandomState | None

_MIN_DISTANCE = 1e-150
_MAX_DISTANCE = 1e150


class MGGD:
    """A mixture of generalized gamma densities (MGΓD).

    ``p(u) = Σ m · γ β^α |u − c|^(αγ − 1) exp(−β|u − c|^γ) / (2Γ(α))``

    A term with α = ½, γ = 2 is a Gaussian, and one with α = γ = 1 is a Laplace density.

    Parameters
    ----------
    terms : array of shape (n_terms, 5)
        Rows of weight m, centre c, α, β and γ. Rows of weight zero are dropped, and the weights
        are scaled to sum to one.

    Examples
    --------
    >>> from streamica import MGGD
    >>> laplace = MGGD([[1, 0, 1, 1, 1]])
    >>> round(float(laplace.cdf(0)), 3)
    0.5
    """

    def __init__(self, terms: ArrayLike) -> None:
        rows = np.array(terms, np.float64, ndmin=2)
        if rows.shape[1:] != (5,):
            raise ValueError("Each term needs five numbers: weight, centre, alpha, beta and gamma.")
        rows = rows[rows[:, 0] != 0]
        if not (len(rows) and np.isfinite(rows).all() and (rows[:, [0, 2, 3, 4]] > 0).all()):
            raise ValueError("Terms must be finite, with a positive weight, alpha, beta and gamma.")
        rows[:, 0] /= rows[:, 0].sum()
        self.terms: Floats = rows

    def __repr__(self) -> str:
        rows = (", ".join(f"{value:.4g}" for value in term) for term in self.terms)
        return f"MGGD([{', '.join(f'[{row}]' for row in rows)}])"

    @classmethod
    def fit(
        cls,
        data: ArrayLike,
        n_terms: int | None = None,
        method: Literal["nelder-mead", "em"] = "nelder-mead",
    ) -> Self:
        """Fit independent samples by maximum likelihood, with the terms ordered by centre.

        Parameters
        ----------
        data : array of shape (n_samples,)
            The samples.
        n_terms : int, optional
            By default the number from one to four with the lowest BIC.
        method : {"nelder-mead", "em"}, default="nelder-mead"
            The simplex method, or the EM equations of Waheed et al. (2011).

        Returns
        -------
        MGGD
            The fitted density.
        """
        from streamica.ica.density.fitting import fit_candidate_mixtures  # Loads numba and SciPy.

        values = np.asarray(data, np.float64)
        fits, edges, bin_probabilities = fit_candidate_mixtures(values, n_terms, method)
        best = min(
            map(cls, fits),
            key=lambda density: _compute_bic(density, edges, bin_probabilities, len(values)),
        )
        terms = best.rescaled(values.std(), values.mean()).terms
        return cls(terms[np.argsort(terms[:, 1])])

    def pdf(self, u: ArrayLike) -> Floats:
        """Return the density. At the pole of a term with αγ < 1 it is very large, but finite."""
        return np.exp(self.logpdf(u))

    def logpdf(self, u: ArrayLike) -> Floats:
        """Return the log density, which does not underflow in the tails."""
        total: Floats = np.logaddexp.reduce(self._compute_log_terms(u), axis=-1)
        return total

    def cdf(self, u: ArrayLike) -> Floats:
        """Return the probability of a value at or below `u`."""
        from scipy.special import gammaincc

        weight, _, alpha, _, _ = self.terms.T
        sign, _, decay = self._compute_offsets(u)
        tail_probability = gammaincc(alpha, decay) / 2
        total: Floats = np.where(sign < 0, tail_probability, 1 - tail_probability) @ weight
        return total

    def score(self, u: ArrayLike, *, epsilon: float = 0) -> Floats:
        """Return the score φ = −p′/(p + ε). The paper's ε of 10⁻⁴ bounds φ where p vanishes."""
        _, _, alpha, _, gamma = self.terms.T
        sign, distance, decay = self._compute_offsets(u)
        terms = self._compute_log_terms(u)
        floor = math.log(epsilon) if epsilon else -np.inf
        responsibilities = np.exp(
            terms - np.logaddexp.reduce(terms, axis=-1, keepdims=True, initial=floor)
        )
        return np.asarray(
            np.sum(responsibilities * sign * (gamma * (decay - alpha) + 1) / distance, axis=-1)
        )

    def rvs(self, size: int | tuple[int, ...] | None = None, random_state: Seed = None) -> Floats:
        """Draw samples: in each term, β|u − c|^γ has the gamma distribution of shape α."""
        rng = np.random.default_rng(random_state)
        selected_terms = self.terms[rng.choice(len(self.terms), size, p=self.terms[:, 0])]
        _, centre, alpha, beta, gamma = np.moveaxis(selected_terms, -1, 0)
        distance = (rng.gamma(alpha) / beta) ** (1 / gamma)
        samples: Floats = centre + rng.choice([-1, 1], size) * distance
        return samples

    def mean(self) -> float:
        """Return the mean, which is that of the centres: each term is symmetric."""
        return float(self.terms[:, 0] @ self.terms[:, 1])

    def var(self) -> float:
        """Return the variance."""
        weight, centre, alpha, beta, gamma = self.terms.T
        term_variances = np.exp(
            lgamma(alpha + 2 / gamma) - lgamma(alpha) - 2 * np.log(beta) / gamma
        )
        return float(weight @ (term_variances + (centre - self.mean()) ** 2))

    def rescaled(self, scale: float, shift: float = 0) -> Self:
        """Return the distribution of ``scale * u + shift``."""
        weight, centre, alpha, beta, gamma = self.terms.T
        log_rate = np.log(beta) - gamma * math.log(abs(scale))
        if np.abs(log_rate).max() > 700:
            raise ValueError(f"scale={scale:.1g} overflows beta: choose another unit.")
        rate_parameter = np.exp(log_rate)
        return type(self)(
            np.column_stack([weight, scale * centre + shift, alpha, rate_parameter, gamma])
        )

    def _compute_offsets(self, u: ArrayLike) -> tuple[Floats, Floats, Floats]:
        """Return sign(u − c), |u − c| and β|u − c|^γ, with the terms on a new last axis."""
        _, centre, _, beta, gamma = self.terms.T
        offset = np.asarray(u, np.float64)[..., None] - centre
        distance = np.clip(np.abs(offset), _MIN_DISTANCE, _MAX_DISTANCE)
        decay = np.exp(np.minimum(np.log(beta) + gamma * np.log(distance), math.log(_MAX_DISTANCE)))
        return np.sign(offset), distance, decay

    def _compute_log_terms(self, u: ArrayLike) -> Floats:
        _, distance, decay = self._compute_offsets(u)
        return compute_log_terms(self.terms, np.log(distance), decay)


def _compute_bic(density: MGGD, edges: Floats, bin_probabilities: Floats, n_samples: int) -> float:
    model_probabilities = np.diff(density.cdf(edges))
    likelihood = n_samples * (bin_probabilities @ np.log(np.maximum(model_probabilities, 1e-12)))
    return float((density.terms.size - 1) * np.log(n_samples) - 2 * likelihood)
