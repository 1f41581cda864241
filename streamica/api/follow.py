"""Separation of a Zarr recording that another process appends to."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from streamica.errors import InvalidOptionError, UnusableRecordingError
from streamica.ica.kernels.blas import limit_blas_threads
from streamica.pipeline.execution.settings import Execution
from streamica.pipeline.follow import Follower, initialize_followed_result
from streamica.pipeline.options import Options
from streamica.pipeline.plan import get_min_auto_block_samples, resolve_block_length
from streamica.pipeline.run import discard_on_refusal, run_pipeline
from streamica_storage.formats.dispatch import (
    compute_prefix_fingerprint,
    count_readable_samples,
    open_recording,
)
from streamica_storage.recording import Recording, concatenation
from streamica_storage.recording.channels import select_channels
from streamica_storage.recording.fingerprint import compute_digest
from streamica_storage.results.result import Location, Result
from streamica_storage.results.transaction import open_transaction

WARM_UP_BLOCKS = 4


def follow(
    recording: Location,
    output: Location,
    *,
    until: threading.Event | None = None,
    report: Callable[[int, int], None] | None = None,
    poll: float = 1.0,
    workers: int | None = None,
    overwrite: bool = False,
    **options: Any,
) -> None:
    """Separate a Zarr recording that another process appends to, block by block.

    The first four blocks with signal fix the components' order, sign and scale. The result is
    published one block behind, and can be opened and cleaned meanwhile. If the recording has ended
    when `until` is set, its last blocks are published too. Calling it again resumes.

    Parameters
    ----------
    recording : path-like
        The growing Zarr store.
    output : path-like
        The result to write.
    until : threading.Event, optional
        Set it to stop after the current block. Without it, only an interrupt stops the call.
    report : callable, optional
        Called after each block with the numbers of published and of available samples.
    poll : float, default=1
        The seconds between checks of the recording's length.
    workers : int, optional
        The number of threads for the first blocks. By default every core.
    overwrite : bool, default=False
        Replace the result of another recording or of other options.
    **options
        As for `separate`, except for ``start`` and ``stop``.

    Examples
    --------
    >>> import threading
    >>> import streamica
    >>> from streamica.simulate import simulate_eeg
    >>> raw = simulate_eeg(seconds=40, n_channels=8).raw
    >>> _ = streamica.convert(raw, "live.zarr")
    >>> stop = threading.Event()
    >>> def stop_after_first_block(n_published, n_available):
    ...     stop.set()
    >>> streamica.follow(
    ...     "live.zarr", "out.zarr", block="8s", poll=0, until=stop, report=stop_after_first_block
    ... )
    >>> streamica.open("out.zarr").sizes["time"]
    2000
    """
    validated = Options.from_keywords(**options)
    if validated.start or validated.stop or validated.block == "all":
        raise InvalidOptionError(
            "A growing recording is followed from its first sample, block by block. "
            "Leave out start, stop and block=all."
        )
    poller = _RecordingPoller(recording, validated, until or threading.Event(), poll)
    if not (available := poller.wait_for_samples(1)):
        return
    block_samples = _resolve_block_samples(available, validated)
    if not (available := poller.wait_for_samples(prefix_samples := WARM_UP_BLOCKS * block_samples)):
        return
    fingerprint = compute_prefix_fingerprint(available, prefix_samples)
    inputs = [available.source_files[0].location]
    run_id = compute_digest(fingerprint, validated.model_dump(exclude_defaults=True), "followed")
    with (
        open_transaction(
            output, run=run_id, inputs=inputs, overwrite=overwrite, is_growing=True
        ) as transaction,
        discard_on_refusal(transaction),
    ):
        follower = Follower(transaction, validated, block_samples)
        if not follower.n_blocks:
            if not (warm_up := _fit_warm_up(poller, block_samples, Execution(workers=workers))):
                return
            metadata = {
                "fingerprint": fingerprint,
                "head": prefix_samples,
                "options": validated.model_dump(),
            }
            initialize_followed_result(
                transaction.writer,
                warm_up[0],
                metadata,
                recording=available,
                first=warm_up[1],
                block_samples=block_samples,
            )
        while available := poller.wait_for_samples(follower.count_required_samples(available)):
            with limit_blas_threads():
                follower.process_next_block(available)
            if report and follower.n_blocks > 1:
                report((follower.n_blocks - 1) * block_samples, available.n_samples)
        if (
            finished := poller.open_if_finished()
        ) and finished.n_samples < follower.count_required_samples(finished):
            with limit_blas_threads():
                follower.publish_remainder(finished)
            if report:
                report(finished.n_samples, finished.n_samples)


def _fit_warm_up(
    poller: _RecordingPoller, block_samples: int, execution: Execution
) -> tuple[Result, int] | None:
    """Separate the first blocks that hold enough signal; return the result and their start."""
    options = poller.options.model_copy(update={"block": block_samples, "sources": False})
    first = 0
    while available := poller.wait_for_samples(last := first + WARM_UP_BLOCKS * block_samples):
        try:
            result = run_pipeline(
                concatenation.crop_recording(available, first, last), None, options, execution
            ).result
            if 2 * result.block_usable.sum() > last - first:
                return result, first
        except UnusableRecordingError as error:
            if not first:
                logging.getLogger(__name__).warning(f"{error} Waiting for later samples.")
        first += WARM_UP_BLOCKS * block_samples // 2
    return None


def _resolve_block_samples(recording: Recording, options: Options) -> int:
    selection = select_channels(recording, channels=options.channels, exclude=options.exclude)
    n_components = options.get_max_components(len(selection.separated_indices))
    return (
        get_min_auto_block_samples(n_components)
        if options.block == "auto"
        else resolve_block_length(options.block, recording, n_components)
    )


@dataclass
class _RecordingPoller:
    """Polls a growing recording."""

    location: Location
    options: Options
    stop_event: threading.Event
    poll_seconds: float
    _stable: Recording | None = None

    def wait_for_samples(self, n_samples: int) -> Recording | None:
        """Return the recording once it has `n_samples`, or None if the stop event is set."""
        while not self.stop_event.is_set():
            if self._stable and self._stable.n_samples >= n_samples:
                return self._stable
            recording = self._open_written_samples()
            # A recorder writes the chunks of one append in any order, so give it time for all.
            self.stop_event.wait(self.poll_seconds)
            self._stable = recording
        return None

    def open_if_finished(self) -> Recording | None:
        """Return the recording if it has stopped growing."""
        first = self._open_written_samples()
        time.sleep(self.poll_seconds)
        last = self._open_written_samples()
        return last if first and last and first.n_samples == last.n_samples else None

    def _open_written_samples(self) -> Recording | None:
        options = self.options
        recording = open_recording(
            self.location, sampling_rate=options.rate, variable=options.variable, appendable=True
        )
        length = count_readable_samples(recording)
        return concatenation.crop_recording(recording, 0, length) if length else None
