"""The charts of a result, from its stored summaries alone. Each holds all the components."""

import numpy as np

from streamica.decomposition.scalp import HEAD_SENSOR_TYPES, get_scaled_topographies
from streamica.ica.arrays import Integers
from streamica.ica.density.mggd import MGGD
from streamica.preprocess.intervals import Intervals
from streamica.report.chart import (
    ALERT_COLOR,
    LABEL_COLORS,
    MUTED_COLOR,
    PRIMARY_COLOR,
    Axis,
    Chart,
    Trace,
)
from streamica_storage.recording import Samples
from streamica_storage.results.result import Result

MAX_BARS = 400
MAX_WEIGHTS = 12


def get_component_color(result: Result, component: int) -> str:
    return LABEL_COLORS.get(str(result.label[component]), PRIMARY_COLOR)


def create_time_series_chart(result: Result) -> Chart:
    sampling_rate = result.sampling_rate or 1.0
    trace = Trace(result.moment / sampling_rate, result.excerpt)
    x = Axis(get_time_unit(result))
    return Chart(
        "Time course", x, Axis("SD"), (trace,), x_offsets=result.excerpt_start / sampling_rate
    )


def get_time_unit(result: Result) -> str:
    return "s" if result.sampling_rate else "samples"


def create_spectrum_chart(result: Result) -> Chart:
    """EEG and MEG get the customary linear frequency axis, up to 100 Hz."""
    frequency = result.frequency
    level = 10 * np.log10(result.spectrum)
    if result.sampling_rate and np.isin(result.channel_type, HEAD_SENSOR_TYPES).any():
        x = Axis("Hz", 0)
        level = level[:, frequency <= 100]
        frequency = frequency[frequency <= 100]
    else:
        frequency = np.log10(frequency)
        x = Axis("Hz" if result.sampling_rate else "cycles per sample", is_logarithmic=True)
    level = np.maximum(level, level.max(axis=1, initial=-200, keepdims=True) - 60)
    return Chart("Spectrum", x, Axis("dB"), (Trace(frequency, level, "area"),))


def create_power_chart(result: Result) -> Chart:
    bin_starts = _get_bar_starts(result.sizes["stretch"])
    squares = result.power
    counts = np.add.reduceat(np.isfinite(squares), bin_starts, axis=1)
    level = np.sqrt(
        np.add.reduceat(np.nan_to_num(squares), bin_starts, axis=1) / np.maximum(counts, 1)
    )
    edges = np.r_[result.stretch_start[bin_starts], result.metadata.n_samples]
    trace = Trace(edges / _choose_time_unit(result)[0], level, "bars")
    return _create_timeline_chart(result, "Power over the recording", Axis("RMS", 0), trace)


def create_histogram_chart(result: Result) -> Chart:
    """The axis is logarithmic, since the tails distinguish one source from another."""
    values = result.amplitude
    floor = -4.0

    def compute_log_density(density: Samples) -> Samples:
        return np.log10(np.clip(density, 10**floor, 10))

    edges = np.r_[values, 2 * values[-1] - values[-2]] - (values[1] - values[0]) / 2
    traces = [Trace(edges, compute_log_density(result.histogram), "bars", MUTED_COLOR)]
    if fitted := result.density.any(axis=(1, 2)).all():  # A fixed contrast fits no density.
        densities = np.array([MGGD(terms).pdf(values) for terms in result.density])
        traces.append(Trace(values, compute_log_density(densities)))
    title = "Histogram and fitted density" if fitted else "Histogram"
    return Chart(title, Axis("SD"), Axis("", floor, is_logarithmic=True), tuple(traces))


def find_largest_weights(result: Result) -> tuple[Integers, Samples]:
    """Return each topography's largest channels, in order, and its values there in [−1, 1]."""
    topographies = get_scaled_topographies(result)
    channel_indices = np.sort(np.argsort(-np.abs(topographies), axis=1)[:, :MAX_WEIGHTS], axis=1)
    largest = np.maximum(np.abs(topographies).max(axis=1, keepdims=True), np.finfo(float).tiny)
    return channel_indices, np.take_along_axis(topographies / largest, channel_indices, axis=1)


def create_convergence_chart(result: Result) -> Chart:
    edges = _get_block_edges(result)
    iterations = _compute_bar_maxima(result.n_iter)
    failed = _compute_bar_maxima(~result.converged) > 0
    traces = (
        Trace(edges, iterations * mask, "bars", color, name)
        for mask, color, name in (
            (~failed, PRIMARY_COLOR, "converged"),
            (failed, ALERT_COLOR, "did not converge"),
        )
        if mask.any()
    )
    y = Axis("", 0, 1.1 * max(float(iterations.max()), 4))
    return _create_timeline_chart(result, "Iterations of each block", y, *traces)


def create_mixing_change_chart(result: Result) -> Chart:
    """Show the angle between the topographies of each block and of the previous one."""
    edges = _get_block_edges(result)
    change = np.nan_to_num(result.map_change)
    maxima = _compute_bar_maxima(change.max(axis=1))
    medians = _compute_bar_maxima(np.median(change, axis=1))
    traces = (
        Trace(edges, maxima, "bars", MUTED_COLOR, "largest"),
        Trace(edges, medians, "bars", PRIMARY_COLOR, "median"),
    )
    y = Axis("degrees", 0, 1.1 * max(float(maxima.max()), 1))
    return _create_timeline_chart(result, "Change of the maps", y, *traces)


def _create_timeline_chart(result: Result, title: str, y: Axis, *traces: Trace) -> Chart:
    size, unit = _choose_time_unit(result)
    x = Axis(unit, 0, result.metadata.n_samples / size)
    return Chart(
        title,
        x,
        y,
        traces,
        excluded_intervals=_merge_excluded_intervals(result) / size,
        change_points=result.jumps / size,
    )


def _merge_excluded_intervals(result: Result) -> Integers:
    """Return (start, stop) of the excluded intervals, merged if less than a bar apart."""
    max_gap = result.metadata.n_samples / MAX_BARS
    return Intervals.from_result(result).compute_union(max_gap).bounds


def _compute_bar_maxima(by_block: np.ndarray) -> Samples:
    return np.maximum.reduceat(by_block.astype(float), _get_bar_starts(len(by_block)))


def _get_bar_starts(count: int) -> np.ndarray:
    """Return the first index of each bar, so that there are at most `MAX_BARS`."""
    return np.arange(0, count, -(-count // MAX_BARS))


def _get_block_edges(result: Result) -> Samples:
    starts = result.block_start[_get_bar_starts(result.sizes["block"])]
    return np.asarray(np.r_[starts, result.block_stop[-1]] / _choose_time_unit(result)[0])


def _choose_time_unit(result: Result) -> tuple[float, str]:
    """Return a unit that suits the recording's length: its samples, and its name."""
    length = result.metadata.n_samples
    sampling_rate = result.sampling_rate
    if not sampling_rate:
        return 1e3, "× 1,000"
    units = ((3600 * sampling_rate, "h"), (60 * sampling_rate, "min"))
    return next((unit for unit in units if length > 3 * unit[0]), (sampling_rate, "s"))
