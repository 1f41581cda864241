"""The whitening stage: means, covariance and rank, and a subsample for the initial fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Self

import numpy as np

from streamica.errors import InvalidOptionError, UnusableRecordingError
from streamica.ica import whitening
from streamica.ica.arrays import Floats, Integers
from streamica.ica.kernels.tiled_samples import TiledSamples, sample_stratified
from streamica.ica.sampling import sample_windows
from streamica.ica.whitening import Moments, Whitening
from streamica.pipeline.context import RunContext, define_stage
from streamica.pipeline.options import Options
from streamica.pipeline.plan import RunPlan
from streamica.pipeline.stages.planning import PlannedRun
from streamica.preprocess.conditioning import add_dither
from streamica.preprocess.signal import Signal
from streamica_storage.recording import Channel
from streamica_storage.results.checkpoints import CheckpointStore
from streamica_storage.results.result import Result

# The subsample's default size limit, and its limit for very many components.
SUBSAMPLE_ELEMENT_BOUNDS = 2**24, 2**26
# The number of windows from which a long recording is whitened.
WINDOW_COUNT_BOUNDS = 12, 256


@dataclass(frozen=True)
class FileMoments:
    """The moments of consecutive samples, and each file's sample count and sum."""

    moments: Moments
    files: Integers
    sizes: Floats
    sums: Floats

    def __add__(self, later: Self) -> Self:
        files, inverse = np.unique(np.append(self.files, later.files), return_inverse=True)
        sums = np.zeros((len(files), self.sums.shape[1]))
        np.add.at(sums, inverse, np.vstack([self.sums, later.sums]))
        sizes = np.bincount(inverse, np.append(self.sizes, later.sizes)).astype(float)
        return type(self)(self.moments + later.moments, files, sizes, sums)

    @property
    def means(self) -> Floats:
        return self.sums / np.maximum(self.sizes, 1)[:, None]

    @property
    def covariance(self) -> Floats:
        """The covariance about each file's own mean."""
        deviations = self.means - self.moments.mean
        between = deviations.T * self.sizes @ deviations / max(self.moments.n_samples, 1)
        covariance: Floats = self.moments.covariance - between
        return covariance


@dataclass(frozen=True)
class Subsample:
    """Usable samples from the whole recording, in time order."""

    sample_indices: Integers
    values: Floats

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(
            np.hstack([part.sample_indices for part in parts]),
            np.hstack([part.values for part in parts]),
        )


@dataclass(frozen=True)
class SignalMoments:
    """The moments of a recording.

    Attributes
    ----------
    signal : with each file's mean as its offset
    shifts : (file, channel): the means that the checkpointed subsample still contains
    partitions : the sample ranges that were read, each with a part of the subsample
    """

    signal: Signal
    covariance: Floats
    n_samples: int
    shifts: Floats
    partitions: list[range]

    def load_subsample(self, checkpoints: CheckpointStore, rng: np.random.Generator) -> Subsample:
        """Load the subsample, centred and dithered as a block is."""
        names = [f"subsample-{partition.start}" for partition in self.partitions]
        sample = Subsample.concatenate([checkpoints.load(name, Subsample) for name in names])
        edges = np.searchsorted(
            sample.sample_indices,
            [source_file.stop for source_file in self.signal.recording.source_files],
        )
        for values, shift in zip(np.split(sample.values, edges[:-1], 1), self.shifts, strict=True):
            values -= shift[:, None].astype(np.float32)
        add_dither(sample.values, self.signal.preprocessing.dither, rng)
        return sample


@dataclass(frozen=True)
class Coordinates:
    """The whitened space in which blocks are fitted, and one scale for each sensor type."""

    whitening: Whitening
    type_scales: Floats

    @classmethod
    def from_result(cls, result: Result) -> Self:
        """A result's components are nearly white already, so they serve as the coordinates."""
        matrices = (result.mean_unmixing, result.mean_mixing)
        metadata = result.metadata
        whitening = Whitening(*matrices, metadata.rank, metadata.discarded_variance)
        return cls(whitening, result.channel_scale)

    @property
    def to_scaled_channels(self) -> Floats:
        """The matrix from these coordinates to the channels, each divided by its type's scale."""
        return self.whitening.dewhitening_matrix / self.type_scales[:, None]


@define_stage("whiten")
def compute_moments(context: RunContext, planned: PlannedRun) -> SignalMoments:
    options = context.options
    checkpoints = context.checkpoints
    signal = planned.signal
    partitions = _select_partitions(planned, options)
    n_channels = len(signal.channel_indices)
    n_components = options.get_max_components(n_channels)
    # A cold start needs about n_components² samples.
    max_elements = int(np.clip(n_components**2 * n_channels, *SUBSAMPLE_ELEMENT_BOUNDS))
    subsample_size = min(max(2000 * n_components, 2**16), max_elements // n_channels)
    fraction = subsample_size / (
        sum(map(len, partitions)) * max(planned.statistics.usable_fraction, 0.01)
    )
    task = _MomentsTask(signal, planned.plan, checkpoints, fraction, options.random_state)
    moments = checkpoints.load_or_compute(
        "moments",
        FileMoments,
        partial(context.runner.reduce, task, partitions, add, stage="whiten"),
    )
    shifts = np.zeros_like(signal.preprocessing.offsets)
    shifts[moments.files] = moments.means
    if not signal.band.highpass:
        signal = signal.replace_preprocessing(offsets=signal.preprocessing.offsets + shifts)
    return SignalMoments(signal, moments.covariance, moments.moments.n_samples, shifts, partitions)


def fit_coordinates(
    context: RunContext, measured: SignalMoments, quantization_steps: Floats
) -> Coordinates:
    """Whiten a number of components or a variance fraction, or all above the quantization noise."""
    signal = measured.signal
    recording = signal.recording
    n_components = context.options.n_components
    require_samples(
        recording.name, n_samples=measured.n_samples, n_channels=len(signal.channel_indices)
    )
    scales = _compute_type_scales(
        [recording.channels[index] for index in signal.channel_indices], signal.preprocessing.scales
    )

    def compute_coordinates() -> Coordinates:
        whiten_covariance = partial(
            whitening.compute_whitening,
            measured.covariance,
            quantization_steps=quantization_steps,
            scales=scales,
        )
        full_rank = whiten_covariance()
        if n_components and n_components > full_rank.rank:
            raise InvalidOptionError(
                f"{recording.name} spans only {full_rank.rank} independent directions, so it has "
                f"no {n_components} components. Ask for {full_rank.rank} or fewer."
            )
        if n_components is None:
            return Coordinates(full_rank, scales)
        variances = np.cumsum(np.square(Coordinates(full_rank, scales).to_scaled_channels).sum(0))
        n_retained = (
            n_components
            if n_components >= 1
            else np.searchsorted(variances, n_components * variances[-1]) + 1
        )
        return Coordinates(whiten_covariance(n_components=int(n_retained)), scales)

    return context.checkpoints.load_or_compute("coordinates", Coordinates, compute_coordinates)


def require_samples(name: str, *, n_samples: int, n_channels: int) -> None:
    if n_samples <= n_channels:
        raise UnusableRecordingError(
            f"{name} has {n_samples} usable samples for {n_channels} channels, and needs more "
            "samples than channels. If its axes are swapped, transpose it to (channel, time) or "
            "name them 'channel' and 'time'; else give a longer recording."
        )


def _compute_type_scales(channels: list[Channel], scales: Floats) -> Floats:
    """Give all sensors of one type and unit the median of their amplitudes."""
    types = np.array([f"{channel.channel_type} {channel.unit}" for channel in channels])
    medians = {key: np.median(scales[types == key]) for key in set(types)}
    return np.array([medians[key] for key in types])


def _select_partitions(planned: PlannedRun, options: Options) -> list[range]:
    """Return the ranges to read: everything, or evenly spaced windows of a long recording.

    Windows suffice where the covariance only preconditions the fit. They do not where its rank or
    its principal components matter, or where each of several files needs its mean.
    """
    plan = planned.plan
    signal = planned.signal
    margin = planned.signal.margin
    width = 2 * plan.read_chunk_samples
    available = plan.n_samples // width
    count = int(
        np.clip(available // 8, *WINDOW_COUNT_BOUNDS)
        / max(planned.statistics.usable_fraction, 0.01)
    )
    needs_file_means = len(signal.recording.source_files) > 1 and not signal.band.highpass
    if (
        2 * count > available
        or needs_file_means
        or signal.preprocessing.needs_float64
        or options.n_components
    ):
        return plan.partitions
    starts = sample_windows(0, plan.n_samples, width=width, max_count=count)
    return [range(start + margin, start + width - margin) for start in starts.tolist()]


@dataclass(frozen=True)
class _MomentsTask:
    """Computes the moments of a partition, and checkpoints a fraction of its samples."""

    signal: Signal
    plan: RunPlan
    checkpoints: CheckpointStore
    subsample_fraction: float
    random_seed: int

    def __call__(self, partition: range) -> FileMoments:
        def measure_partition() -> FileMoments:
            chunks = (
                chunk
                for interval in self.plan.split_partition(partition)
                for chunk in self.signal.split_by_file(*interval)
            )
            subsamples = list[Subsample]()
            total = reduce(add, (self._measure_chunk(*chunk, subsamples) for chunk in chunks))
            self.checkpoints.save(f"subsample-{partition.start}", Subsample.concatenate(subsamples))
            return total

        return self.checkpoints.load_or_compute(
            f"moments-{partition.start}", FileMoments, measure_partition
        )

    def _measure_chunk(
        self, file_index: int, start: int, stop: int, subsamples: list[Subsample]
    ) -> FileMoments:
        chunk = self.signal.read(start, stop)
        preprocessing = self.signal.preprocessing
        times = np.flatnonzero(chunk.is_usable)
        rng = np.random.default_rng([self.random_seed, start])
        moments = Moments.from_samples(
            TiledSamples.from_signal(
                chunk.values, preprocessing.scaling, times, precise=preprocessing.needs_float64
            )
        )
        selected = sample_stratified(
            times, int(self.subsample_fraction * len(times) + rng.random()), rng
        )
        subsamples.append(Subsample(start + selected, chunk.values.take(selected, axis=1)))
        sizes = np.array([moments.n_samples], float)
        return FileMoments(moments, np.array([file_index]), sizes, sizes[:, None] * moments.mean)
