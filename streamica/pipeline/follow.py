"""Incremental separation of a growing recording, block by block, with causal smoothing."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from streamica.decomposition.projection import Decomposition
from streamica.ica.arrays import Floats
from streamica.ica.tracking.state import WarmStart
from streamica.ica.tracking.tracker import Tracker
from streamica.pipeline.apply import load_scores
from streamica.pipeline.options import Options
from streamica.pipeline.stages import metadata
from streamica.pipeline.stages.fit import BlockOutcomes
from streamica.pipeline.stages.normalization import ComponentNormalization
from streamica.pipeline.stages.temporal_refinement import load_refinement
from streamica.pipeline.stages.whitening import Coordinates
from streamica.preprocess.blocks import BlockLoader
from streamica.preprocess.signal import Signal, read_channels
from streamica_storage import recording as recordings
from streamica_storage.recording import Recording
from streamica_storage.recording.checksum import ChannelChecksums
from streamica_storage.results.commit import VERSION
from streamica_storage.results.result import Result
from streamica_storage.results.transaction import Transaction
from streamica_storage.results.variables import VARIABLES
from streamica_storage.results.writer import ResultWriter

_APPENDABLE_DIMENSIONS = {"time", "block", "jump", "span", "stretch"}


@dataclass(frozen=True)
class _FollowState:
    """The state for the next block: the last whitened unmixing matrix, and the checksum so far."""

    tracker: Tracker
    latest_unmixing: Floats
    checksum: ChannelChecksums


def initialize_followed_result(
    writer: ResultWriter,
    warm_up: Result,
    metadata: dict[str, Any],
    *,
    recording: Recording,
    first: int,
    block_samples: int,
) -> None:
    """Start a result with the components of the `warm_up`, which began at sample `first`."""
    writer.write_variables(
        {
            name: warm_up[name]
            for name in warm_up
            if not _APPENDABLE_DIMENSIONS & {*VARIABLES[name].dims}
        }
    )
    writer.write_variables({"excerpt_start": warm_up.excerpt_start + first})
    start_text = recording.start_time.isoformat() if recording.start_time else ""
    writer.write_variables({"jumps": [], "file_time": [start_text]})
    writer.set_attributes(
        warm_up.attributes | {"stamp": None} | metadata, sampling_rate=warm_up.sampling_rate
    )
    if metadata["options"]["sources"]:
        n_components = warm_up.sizes["component"]
        writer.create_variable(
            "sources",
            (n_components, 0),
            (n_components, min(block_samples, 4 * recordings.choose_chunk_length(n_components))),
        )


@dataclass(frozen=True)
class Follower:
    """Each step fits a block and publishes the previous one, which depends on that fit."""

    transaction: Transaction
    options: Options
    block_samples: int

    @property
    def writer(self) -> ResultWriter:
        return self.transaction.writer

    @property
    def n_blocks(self) -> int:
        """The number of blocks whose fits are final."""
        result = self.writer.get_result()
        return int((result.metadata.committed_sizes or result.sizes).get("block", 0))

    def count_required_samples(self, recording: Recording) -> int:
        """Return the number of samples that the next step needs, including the filter's margin."""
        return (self.n_blocks + 1) * self.block_samples + Signal.from_result(
            self.writer.get_result(), recording
        ).margin

    def process_next_block(self, recording: Recording) -> None:
        n_fitted = self.n_blocks
        stop = (self.n_blocks + 1) * self.block_samples
        before, after = self._advance_to(recording, stop)
        checkpoints = self.writer.open_checkpoints()
        checkpoints.save(_get_checkpoint_name(n_fitted + 1), after)
        if n_fitted:
            self._append_sources(
                recording, stop - 2 * self.block_samples, stop - self.block_samples
            )
            self._publish_samples(stop - self.block_samples, before.checksum, committed_sizes=None)
            for name in checkpoints.existing_names - {_get_checkpoint_name(n_fitted + 1)}:
                checkpoints.remove(name)

    def publish_remainder(self, recording: Recording) -> None:
        """Publish the rest of a recording that has ended. That is rolled back if it grows again."""
        result = self.writer.get_result()
        n_fitted_samples = self.n_blocks * self.block_samples
        stop = recording.n_samples
        if self.n_blocks and stop > result.metadata.n_samples:
            committed_sizes = result.metadata.committed_sizes or result.sizes
            checksum = self._advance_to(recording, stop)[1].checksum
            for start, end in pairwise(
                sorted({n_fitted_samples - self.block_samples, n_fitted_samples, stop})
            ):
                self._append_sources(recording, start, end)
            self._publish_samples(stop, checksum, committed_sizes=committed_sizes)

    def _advance_to(self, recording: Recording, stop: int) -> tuple[_FollowState, _FollowState]:
        """Fit the block that ends at `stop`, and return the states before it and after it."""
        n_fitted = self.n_blocks
        start = self.n_blocks * self.block_samples
        if committed_sizes := self.writer.get_result().metadata.committed_sizes:
            self.writer.truncate_variables(committed_sizes)
        signal = Signal.from_result(self.writer.get_result(), recording)
        for chunk in self._split_into_chunks(start, stop)[:1]:
            signal = signal.adapt_transient_thresholds(*chunk)
        self.writer.write_variables({"burst_level": signal.preprocessing.transient_thresholds})
        create_initial_state = partial(self._create_initial_state, signal)
        state = self.writer.open_checkpoints().load_or_compute(
            _get_checkpoint_name(n_fitted), _FollowState, create_initial_state
        )
        return state, self._fit_block(signal, state, start, stop) if stop > start else state

    def _create_initial_state(self, signal: Signal) -> _FollowState:
        """Start from the mean matrix; or from the last block's, if another version fitted that."""
        result = self.writer.get_result()
        mixing = result.mean_mixing
        scales = signal.preprocessing.scales
        inverse_refinement = np.linalg.inv(load_refinement(result).matrix)
        latest = (
            result.read("unmixing", -1) @ mixing
            if self.n_blocks
            else np.eye(len(inverse_refinement))
        )
        warm_start = WarmStart.from_unmixing(
            inverse_refinement, load_scores(result), mixing, scales
        )
        warm_start = replace(warm_start, unmixing=inverse_refinement @ latest)
        n_fitted_samples = result.block_stop[-1] if self.n_blocks else 0
        checksum = ChannelChecksums.from_samples(np.empty((len(signal.channel_indices), 0)))
        for chunk in self._split_into_chunks(0, n_fitted_samples):
            checksum += ChannelChecksums.from_samples(
                read_channels(signal.recording, signal.channel_indices, *chunk)
            )
        return _FollowState(
            Tracker.from_warm_start(warm_start, self.block_samples), latest, checksum
        )

    def _fit_block(
        self, signal: Signal, state: _FollowState, start: int, stop: int
    ) -> _FollowState:
        writer = self.writer
        coordinates = Coordinates.from_result(self.writer.get_result())
        block = BlockLoader(signal, coordinates.whitening, self.options.random_state).load_block(
            start, stop
        )
        tracker, blocks_since_change = state.tracker.fit_streaming_block(
            block.samples, self.options.solver_settings
        )
        latest = (
            load_refinement(writer.get_result()).matrix @ tracker.smooth_latest_block().unmixing
        )
        outcomes = BlockOutcomes.from_block(block, tracker)
        variables = ComponentNormalization.create_identity(coordinates).compute_block_variables(
            latest, state.latest_unmixing if start else latest[0]
        )
        writer.append_variables(
            variables | metadata.create_block_variables(np.array([start, stop]), outcomes), "block"
        )
        writer.append_variables(block.excluded_intervals.variables, "span")
        if blocks_since_change:
            # The change point is placed between block edges, so published samples keep their
            # interpolation.
            writer.append_variables(
                {
                    "jumps": [
                        start - blocks_since_change * self.block_samples + self.block_samples // 2
                    ]
                },
                "jump",
            )
        return _FollowState(tracker, latest[0], state.checksum + block.checksum)

    def _append_sources(self, recording: Recording, start: int, stop: int) -> None:
        decomposition = Decomposition(self.writer.get_result(), recording)
        squares = np.zeros(decomposition.result.sizes["component"])
        count = 0
        for low, high in self._split_into_chunks(start, stop):
            sources = decomposition.unmix(decomposition.read_signal(low, high), low)
            if self.options.sources:
                self.writer.append_variables({"sources": sources}, "time")
            squares += np.nansum(np.square(sources), axis=1, dtype=np.float64)
            count += int(np.isfinite(sources[0]).sum())
        power = squares[:, None] / (count or np.nan)
        self.writer.append_variables({"power": power, "stretch_start": [start]}, "stretch")

    def _publish_samples(
        self, stop: int, checksum: ChannelChecksums, *, committed_sizes: dict[str, int] | None
    ) -> None:
        """`committed_sizes` are the sizes up to which the result is final, if it is longer."""
        self.writer.write_variables({"file_stop": [stop]})
        self.writer.update_attributes(
            {"n_samples": stop, "checksum": checksum.compute_digest(), "settled": committed_sizes}
        )
        self.transaction.publish()

    def _split_into_chunks(self, start: int, stop: int) -> list[tuple[int, int]]:
        step = 4 * recordings.choose_chunk_length(self.writer.get_result().sizes["channel"])
        return [
            (start + first, start + last)
            for first, last in recordings.split_range(stop - start, step)
        ]


def _get_checkpoint_name(n_blocks: int) -> str:
    return f"{VERSION}-after-{n_blocks}"
