"""A quintic smoothing spline for many noisy series at once, as a Kalman filter and smoother.

Each series has a level, a slope and a curvature, and the curvature is a random walk. Arrays are
(time, series). An infinite variance marks a missing value. A `prior` is (3, series): the variances
of the initial slope, of the initial curvature, and of the curvature's increments.
"""

import numpy as np

from streamica.ica.arrays import Floats
from streamica.ica.kernels.compiled import compile_kernel, f32, log2

_DIFFUSE_VARIANCE = 1e6


def compute_evidence(values: Floats, variances: Floats, prior: Floats) -> Floats:
    """Return each series' sum of squared standardized innovations, and of their log variances."""
    states = _filter_series(values, variances, prior)
    sums = np.zeros((2, values.shape[1]))
    _accumulate_evidence(states, sums)
    return sums


def smooth_series(values: Floats, variances: Floats, prior: Floats) -> tuple[Floats, Floats]:
    """Return the smoothed levels, and each value's leverage."""
    states = _filter_series(values, variances, prior)
    (levels, leverage) = np.zeros((2, *values.shape))
    _run_backward_pass(
        states, np.ascontiguousarray(variances), np.ascontiguousarray(prior), levels, leverage
    )
    return levels, leverage


def _filter_series(values: Floats, variances: Floats, prior: Floats) -> Floats:
    """Return (time, 5, series): each value's innovation, its precision, and three Kalman gains."""
    length, n_series = values.shape
    states = np.empty((length, 5, n_series))
    start = np.zeros((9, n_series))
    start[3] = _DIFFUSE_VARIANCE
    start[4:6] = prior[:2]
    values, variances, prior = map(np.ascontiguousarray, (values, variances, prior))
    _run_forward_pass(values, variances, prior, start, states)
    return states


@compile_kernel
def _run_forward_pass(
    values: Floats, variances: Floats, prior: Floats, current: Floats, states: Floats
) -> None:
    length, n_series = values.shape
    level = current[0]
    slope = current[1]
    curvature = current[2]
    p00 = current[3]
    p11 = current[4]
    p22 = current[5]
    p01 = current[6]
    p02 = current[7]
    p12 = current[8]
    for t in range(length):
        state = states[t]
        for s in range(n_series):
            precision = 1 / (p00[s] + variances[t, s])
            innovation = values[t, s] - level[s]
            k0 = p00[s] * precision
            k1 = p01[s] * precision
            k2 = p02[s] * precision
            state[0, s] = innovation
            state[1, s] = precision
            state[2, s] = k0
            state[3, s] = k1
            state[4, s] = k2
            level[s] += slope[s] + (k0 + k1) * innovation
            slope[s] += curvature[s] + (k1 + k2) * innovation
            curvature[s] += k2 * innovation
            q00 = p00[s] * (1 - k0)
            q01 = p01[s] * (1 - k0)
            q02 = p02[s] * (1 - k0)
            q11 = p11[s] - k1 * p01[s]
            q12 = p12[s] - k1 * p02[s]
            q22 = p22[s] - k2 * p02[s]
            p00[s] = q00 + 2 * q01 + q11
            p01[s] = q01 + q02 + q11 + q12
            p02[s] = q02 + q12
            p11[s] = q11 + 2 * q12 + q22
            p12[s] = q12 + q22
            p22[s] = q22 + prior[2, s]


@compile_kernel
def _accumulate_evidence(states: Floats, sums: Floats) -> None:
    for t in range(len(states)):
        for s in range(states.shape[2]):
            precision = states[t, 1, s]
            sums[0, s] += precision * states[t, 0, s] * states[t, 0, s]
            sums[1, s] -= 0.6931471805599453 * log2(f32(precision + 1e-30))


@compile_kernel
def _run_backward_pass(
    states: Floats, variances: Floats, prior: Floats, levels: Floats, leverage: Floats
) -> None:
    length, n_series = levels.shape
    for s in range(n_series):
        # Durbin and Koopman's backward pass: r weighs the later innovations, and N is its variance.
        r0 = r1 = r2 = n00 = n01 = n02 = n11 = n12 = n22 = 0.0
        for t in range(length - 1, -1, -1):
            innovation = states[t, 0, s]
            precision = states[t, 1, s]
            k0 = states[t, 2, s]
            k1 = states[t, 3, s]
            k2 = states[t, 4, s]
            levels[t, s] = r2  # Kept here until the forward pass has used it.
            r2 = r1 + r2
            r1 = r0 + r1
            n22 = n11 + 2 * n12 + n22
            n12 = n01 + n02 + n11 + n12
            n11 = n00 + 2 * n01 + n11
            n02 = n01 + n02
            n01 = n00 + n01
            m0 = n00 * k0 + n01 * k1 + n02 * k2
            m1 = n01 * k0 + n11 * k1 + n12 * k2
            m2 = n02 * k0 + n12 * k1 + n22 * k2
            smoothed_precision = precision + k0 * m0 + k1 * m1 + k2 * m2
            if precision > 0:
                leverage[t, s] = 1 - variances[t, s] * smoothed_precision
            r0 += precision * innovation - k0 * r0 - k1 * r1 - k2 * r2
            n00 = n00 - 2 * m0 + smoothed_precision
            n01 = n01 - m1
            n02 = n02 - m2
        level = _DIFFUSE_VARIANCE * r0
        slope = prior[0, s] * r1
        curvature = prior[1, s] * r2
        for t in range(length):
            increment = levels[t, s]
            levels[t, s] = level
            level = level + slope
            slope = slope + curvature
            curvature = curvature + prior[2, s] * increment
