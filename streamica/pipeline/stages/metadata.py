"""The stored metadata of a run: its input, excluded intervals, blocks and warnings."""

from functools import cache
from importlib.metadata import version
from typing import Any

from streamica.ica.arrays import Floats, Integers
from streamica.ica.whitening import Whitening
from streamica.pipeline.options import Options
from streamica.pipeline.stages.fit import BlockOutcomes
from streamica.preprocess.bad_channels.interpolation import INTERPOLATION_VERSION
from streamica.preprocess.channel_statistics import ChannelStatistics
from streamica.preprocess.signal import Signal, find_annotated_intervals, match_annotations
from streamica_storage.recording import Recording
from streamica_storage.recording.channels import ChannelSelection, get_positions
from streamica_storage.recording.fingerprint import compute_digest
from streamica_storage.results.metadata import RunWarning, WarningCode

_get_version = cache(version)
# A common rule of thumb for ICA of EEG: this many samples for each element of the unmixing matrix.
MIN_SAMPLES_PER_SQUARED_COMPONENT = 20
RECORDED_PACKAGES = ("streamica", "numpy", "scipy", "numba", "dask", "zarr")


def create_input_variables(
    signal: Signal, selection: ChannelSelection, statistics: ChannelStatistics, type_scales: Floats
) -> dict[str, Any]:
    recording = signal.recording
    channels = [recording.channels[index] for index in signal.channel_indices]
    source_files = recording.source_files
    bad_names = [recording.channels[index].name for index in statistics.bad_indices]
    omitted = selection.omission_reasons | dict(
        zip(bad_names, statistics.bad_reasons.tolist(), strict=True)
    )
    return {
        "channel": [channel.name for channel in channels],
        "channel_type": [channel.channel_type for channel in channels],
        "channel_unit": [channel.unit for channel in channels],
        "channel_coil": [channel.coil_type for channel in channels],
        "channel_scale": type_scales,
        "channel_position": get_positions(channels),
        "omitted_channel": list(omitted),
        "omitted_reason": list(omitted.values()),
        "file_location": [source_file.location for source_file in source_files],
        "file_start": [source_file.start for source_file in source_files],
        "file_stop": [source_file.stop for source_file in source_files],
        "file_time": [
            source_file.start_time.isoformat() if source_file.start_time else ""
            for source_file in source_files
        ],
        **signal.preprocessing.variables,
    }


def create_block_variables(edges: Integers, outcomes: BlockOutcomes) -> dict[str, Any]:
    return {
        "block_start": edges[:-1],
        "block_stop": edges[1:],
        "block_usable": outcomes.n_usable,
        "converged": outcomes.converged,
        "n_iter": outcomes.n_iter,
    }


def create_fit_attributes(
    signal: Signal, whitening: Whitening, selection: ChannelSelection
) -> dict[str, Any]:
    return signal.preprocessing.attributes | {
        "references": [
            signal.recording.channels[index].name for index in selection.reference_indices
        ],
        "interpolation_version": INTERPOLATION_VERSION,
        "rank": whitening.rank,
        "discarded_variance": whitening.discarded_variance,
        "versions": {name: _get_version(name) for name in RECORDED_PACKAGES},
    }


def compute_metadata_digest(recording: Recording, options: Options) -> str:
    """Hash what a file declares beside its samples, as far as that determines a fit."""
    channels = [
        (channel.name, "" if channel.is_type_inferred else channel.channel_type, channel.is_bad)
        for channel in recording.channels
    ]
    positions = [channel.position for channel in recording.channels] if options.montage else []
    skipped = find_annotated_intervals(recording, options.skip)
    return compute_digest(recording.sampling_rate, channels, positions, skipped.bounds.tolist())


def collect_warnings(signal: Signal, outcomes: BlockOutcomes) -> list[RunWarning]:
    """Return the run's warnings, each with its remedy."""
    recording = signal.recording
    warnings = [RunWarning(WarningCode.INPUT, message) for message in recording.warnings]
    for pattern in signal.skip_patterns:
        if not match_annotations(recording.annotations, [pattern]):
            message = f"No annotation matches {pattern!r}, so nothing was skipped for it."
            warnings.append(RunWarning(WarningCode.UNMATCHED_SKIP_PATTERN, message))
    n_blocks = len(outcomes.n_iter)
    n_unfitted = int((outcomes.n_iter == 0).sum())
    if 2 * n_unfitted > n_blocks > 1:
        message = (
            f"{n_unfitted} of {n_blocks} blocks hold too little signal, and are interpolated "
            "from the others. If a dead channel is the cause, separate again with --exclude."
        )
        warnings.append(RunWarning(WarningCode.UNFITTED_BLOCKS, message))
    if n_unconverged := int((~outcomes.converged).sum()):
        message = (
            f"{n_unconverged} of {n_blocks} blocks did not converge. "
            "A longer --block, or a lower --n-components, usually helps."
        )
        warnings.append(RunWarning(WarningCode.NOT_CONVERGED, message))
    return warnings


def check_sample_count(outcomes: BlockOutcomes, n_components: int) -> list[RunWarning]:
    n_usable = int(outcomes.n_usable.sum())
    if n_components == 1 or n_usable >= MIN_SAMPLES_PER_SQUARED_COMPONENT * n_components**2:
        return []
    message = (
        f"{n_usable:,} usable samples are few for {n_components} components. Check the "
        "reliabilities; more data, or a lower --n-components, would improve them."
    )
    return [RunWarning(WarningCode.FEW_SAMPLES, message)]
