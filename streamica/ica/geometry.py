"""Orthogonalization and other operations on square unmixing matrices."""

import math

import numpy as np

from streamica.ica.arrays import Floats, Integers
from streamica.ica.kernels.compiled import compile_kernel


def compute_inverse_sqrt(matrix: Floats, floor: float = 1e-14) -> Floats:
    """Return M^(−1/2) of a symmetric M, with eigenvalues held above `floor` times the largest."""
    return _compute_inverse_sqrt(np.ascontiguousarray(matrix, np.float64), floor)


@compile_kernel
def _compute_inverse_sqrt(matrix: Floats, floor: float) -> Floats:
    """This is compiled because, for a few channels, NumPy's overhead dominates an iteration."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    for j in range(len(eigenvalues)):
        gain = max(eigenvalues[j], floor * eigenvalues[-1] + 1e-300) ** -0.25
        for i in range(len(eigenvalues)):
            eigenvectors[i, j] *= gain
    root: Floats = np.dot(eigenvectors, eigenvectors.T)
    return root


def orthogonalize(unmixing: Floats) -> Floats:
    """Return (WWᵀ)^(−1/2) W, the orthogonal matrix nearest to W, by eigendecomposition."""
    return compute_inverse_sqrt(unmixing @ unmixing.T) @ unmixing


def orthogonalize_iteratively(unmixing: Floats) -> Floats:
    """Return the same without a decomposition: scale W to norm 1, and repeat W ← 1.5W − ½WWᵀW."""
    identity = np.eye(len(unmixing))
    # The largest row sum of WWᵀ bounds the square of W's norm.
    unmixing = unmixing / math.sqrt(np.linalg.norm(unmixing @ unmixing.T, np.inf))
    for _ in range(100):  # A small singular value grows by half each time: enough for 10⁻¹⁶.
        error = unmixing @ unmixing.T - identity
        if np.abs(error).max() < 1e-13:
            break
        unmixing -= error @ unmixing / 2
    return unmixing


def apply_relative_update(unmixing: Floats, update: Floats) -> Floats:
    """Return the Cayley transform (I − D/2)⁻¹(I + D/2) W of the relative update D.

    To first order it is (I + D) W, and −D inverts it exactly.
    """
    half = update / 2
    return np.linalg.solve(np.eye(half.shape[-1]) - half, unmixing + half @ unmixing)


def compute_relative_update(unmixing: Floats, reference: Floats) -> Floats:
    """Return the D for which ``apply_relative_update(reference, D)`` is `unmixing`."""
    return 2 * np.linalg.solve((unmixing + reference).mT, (unmixing - reference).mT).mT


def rescale_to_reference(unmixing: Floats, reference: Floats) -> Floats:
    """Scale each row to unit gain for the reference's source of the same index."""
    scaled: Floats = unmixing / np.einsum("ij,ji->i", unmixing, np.linalg.inv(reference))[:, None]
    return scaled


def match_components(unmixing: Floats, reference: Floats) -> tuple[Integers, Floats]:
    """Return the order and signs for which ``signs[:, None] * unmixing[order]`` best matches."""
    gain = unmixing @ np.linalg.inv(reference)
    similarity = np.abs(gain * np.linalg.pinv(gain).T)  # The relative gain, which no scale changes.
    order = similarity.argmax(0)
    if len(set(order)) < len(order):
        from scipy.optimize import linear_sum_assignment  # Slow to import, and seldom needed.

        order = linear_sum_assignment(similarity.T, maximize=True)[1]
    return order, np.where(gain[order, np.arange(len(order))] < 0, -1.0, 1.0)


def order_by_strength(mixing: Floats, strengths: Floats) -> tuple[Integers, Floats]:
    """Return the order of decreasing strength, and signs that make topography peaks positive."""
    order = np.argsort(-strengths, kind="stable")
    return order, np.where(mixing.max(0) < -mixing.min(0), -1.0, 1.0)[order]
