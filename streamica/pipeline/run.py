"""One run, from its input to its committed result."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Protocol

from streamica.decomposition.input_identity import RunInput, remember_source
from streamica.errors import ClusterUnavailableError, InvalidOptionError, PipelineError
from streamica.pipeline.context import RunContext
from streamica.pipeline.durations import convert_to_samples
from streamica.pipeline.execution.settings import Execution
from streamica.pipeline.options import Options
from streamica.pipeline.separate import SeparatePipeline
from streamica.pipeline.stages.metadata import compute_metadata_digest
from streamica.pipeline.upgrade import recompute_outdated_sources
from streamica_storage.errors import InputChangedError, StorageError
from streamica_storage.formats.dispatch import require_unchanged
from streamica_storage.formats.staging import stage_recording
from streamica_storage.recording import Recording
from streamica_storage.recording.channels import ChannelSelection
from streamica_storage.recording.fingerprint import compute_digest
from streamica_storage.results.result import Location, Result, is_result
from streamica_storage.results.transaction import Transaction, open_transaction

# A small compressed file may expand to any size, and a run in memory holds all its sources.
MAX_IN_MEMORY_ELEMENTS = 2**24

logger = logging.getLogger(__name__)


class Pipeline(Protocol):
    """Which channels a run separates, and by which stages."""

    @property
    def origin(self) -> tuple[Result, dict[str, Any]] | None:
        """The result that it starts from, and the new result's attribute ``applied``."""

    def select_channels(self, recording: Recording, options: Options) -> ChannelSelection: ...

    def run_stages(self, context: RunContext) -> None: ...


@dataclass(frozen=True)
class RunOutcome:
    """`was_computed` is false if the output held the complete result already."""

    result: Result
    was_computed: bool


def run_pipeline(
    source: Any,
    output: Location | None,
    options: Options,
    execution: Execution,
    pipeline: Pipeline | None = None,
) -> RunOutcome:
    """Separate a recording, resume an unfinished run, or find that it is complete."""
    if output is None and execution.scheduler:
        raise InvalidOptionError("A cluster needs an output that its workers can write. Name one.")
    run_input = open_input(source, options)
    pipeline = pipeline or SeparatePipeline()
    selection = pipeline.select_channels(run_input.recording, options)
    origin, applied = pipeline.origin or (None, None)
    files = [location for location in run_input.locations if location]
    n_elements = run_input.recording.n_samples * len(selection.separated_indices)
    in_memory = execution.in_memory and n_elements <= MAX_IN_MEMORY_ELEMENTS
    # Work on an input that has been modified since is not resumed, even if it was restored.
    input_version = compute_digest(
        [snapshot.content_token for snapshot in run_input.recording.snapshots]
    )
    with open_transaction(
        output,
        run=_compute_run_id(output, run_input, options, applied),
        input_version=input_version,
        inputs=[*files, origin.location] if origin and origin.location else files,
        overwrite=execution.overwrite,
        in_memory=in_memory,
    ) as transaction:
        if was_computed := not transaction.is_complete:
            scratch = transaction.scratch
            with (
                discard_on_refusal(transaction),
                execution.open_runner(
                    [*files, scratch] if scratch else files, local=output is None or in_memory
                ) as runner,
                stage_recording(run_input.recording, scratch) as recording,
            ):
                context = RunContext(
                    run_input=run_input,
                    recording=recording,
                    selection=selection,
                    options=options,
                    writer=transaction.writer,
                    checkpoints=transaction.writer.open_checkpoints(),
                    runner=runner,
                    run_stage=execution.run_stage,
                )
                logger.debug(
                    "Separating %s with %d workers, from %d checkpoints.",
                    recording.name,
                    runner.n_workers,
                    len(context.checkpoints.existing_names),
                )
                pipeline.run_stages(context)
                require_unchanged(run_input.recording)
        result = transaction.commit()
    if not was_computed:
        logger.debug("%s is complete already, with the same input and options.", result.store)
        result = recompute_outdated_sources(result, run_input.get_view_for(result).recording)
    remember_source(result, source)
    for warning in result.metadata.warnings:
        logger.warning(warning.message, extra={"code": warning.code})
    return RunOutcome(result, was_computed)


def open_input(source: Any, options: Options) -> RunInput:
    run_input = RunInput.open(source, sampling_rate=options.rate, variable=options.variable)
    recording = run_input.concatenated
    sampling_rate = recording.sampling_rate
    n_samples = recording.n_samples
    if options.montage:
        from streamica_storage.recording.montage import apply_montage  # Imports MNE.

        recording = apply_montage(recording, options.montage)
    start = convert_to_samples(options.start or 0, sampling_rate)
    stop = n_samples
    if options.stop is not None:
        stop = min(convert_to_samples(options.stop, sampling_rate), n_samples)
    if start >= stop:
        seconds = f" ({n_samples / sampling_rate:g} s)" if sampling_rate else ""
        raise InvalidOptionError(
            f"{recording.name} has no samples between start={options.start or 0} and "
            f"stop={options.stop}. Choose an interval within its {n_samples} samples{seconds}."
        )
    return replace(run_input, concatenated=recording, start=start, stop=stop)


def is_result_of(
    result: Result, run_input: RunInput, options: Options, applied: dict[str, Any] | None = None
) -> bool:
    """Whether this run has made the result, in this version or an earlier one."""
    metadata = result.metadata
    return (
        Options(**metadata.options) == options
        and bool(metadata.applied) == bool(applied)
        and metadata.applied.items() <= (applied or {}).items()
        and not metadata.is_followed
        and metadata.metadata_digest
        in (None, compute_metadata_digest(run_input.recording, options))
        and run_input.is_input_of(result)
    )


def _compute_run_id(
    output: Location | None, run_input: RunInput, options: Options, applied: dict[str, Any] | None
) -> str:
    """Return the identity of this run's result at the output, or else a digest of its inputs."""
    run_id = compute_digest(
        run_input.recording.fingerprint,
        run_input.modification_token,
        compute_metadata_digest(run_input.recording, options),
        options.model_dump(exclude_defaults=True),
        applied,
    )
    if output is None or not is_result(output):
        return run_id
    with suppress(StorageError):  # The transaction will repair the output, or report the damage.
        existing = Result.open(output)
        if is_result_of(existing, run_input, options, applied):
            return existing.metadata.run
        if existing.metadata.run == run_id:
            return compute_digest(run_id)
    return run_id


@contextmanager
def discard_on_refusal(transaction: Transaction) -> Iterator[None]:
    """Remove the files of a run that cannot succeed. After a transient error, retain them."""
    try:
        yield
    except InputChangedError:
        transaction.discard(including_resumed=True)
        raise
    except (PipelineError, StorageError) as error:
        if not isinstance(error, OSError | ClusterUnavailableError):
            transaction.discard()
        raise
