"""The writing stage: the result's variables and attributes, and the components' time series."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from streamica.decomposition.projection import Decomposition
from streamica.ica.solver.temporal_refinement import TemporalRefinement
from streamica.pipeline.context import RunContext, define_stage
from streamica.pipeline.plan import RunPlan
from streamica.pipeline.stages import metadata
from streamica.pipeline.stages.normalization import (
    ComponentNormalization,
    add_dead_channel_losses,
    compute_component_variables,
    store_blocks,
)
from streamica.pipeline.stages.smoothing import Totals
from streamica.pipeline.stages.summaries import Variables
from streamica.pipeline.stages.tracking import TrackedRun
from streamica_storage.errors import UnreadableResultError
from streamica_storage.recording import Recording
from streamica_storage.results.checkpoints import CheckpointStore
from streamica_storage.results.metadata import RunWarning, encode_warnings
from streamica_storage.results.writer import ResultWriter


@dataclass(frozen=True)
class _Written:
    """An empty checkpoint, which marks a partition as written."""


def create_variables(
    context: RunContext,
    tracked: TrackedRun,
    totals: Totals,
    refinement: TemporalRefinement,
    normalization: ComponentNormalization,
) -> Variables:
    """Return the small variables of the result, except for the labels and summaries."""
    plan = tracked.fitted_blocks.plan
    outcomes = tracked.fitted_blocks.outcomes
    component_variables = compute_component_variables(
        normalization,
        totals,
        refinement,
        plan,
        covariance=tracked.moments.covariance,
        initial_fit=tracked.initial_fit,
    )
    return (
        add_dead_channel_losses(component_variables, outcomes.excluded_intervals, plan.n_samples)
        | metadata.create_input_variables(
            tracked.moments.signal,
            context.selection,
            tracked.planned.statistics,
            tracked.coordinates.type_scales,
        )
        | outcomes.excluded_intervals.variables
        | metadata.create_block_variables(plan.edges, outcomes)
        | {"jumps": plan.change_points}
    )


def create_attributes(
    context: RunContext,
    tracked: TrackedRun,
    refinement: TemporalRefinement,
    extra_warnings: list[RunWarning],
) -> dict[str, Any]:
    signal = tracked.moments.signal
    outcomes = tracked.fitted_blocks.outcomes
    return {
        "time_structure": bool(refinement.is_autocorrelated.any()),
        **context.run_input.attributes,
        **metadata.create_fit_attributes(signal, tracked.coordinates.whitening, context.selection),
        "options": context.options.model_dump(),
        "stated": metadata.compute_metadata_digest(context.run_input.recording, context.options),
        "checksum": outcomes.checksum.compute_digest(),
        **encode_warnings(metadata.collect_warnings(signal, outcomes) + extra_warnings),
    }


@define_stage("write")
def write_result(
    context: RunContext,
    plan: RunPlan,
    normalization: ComponentNormalization,
    variables: Variables,
    attributes: dict[str, Any],
) -> None:
    writer = context.writer
    store_blocks(context, normalization, plan)
    writer.write_variables(variables)
    writer.set_attributes(attributes, sampling_rate=context.recording.sampling_rate)
    if not context.options.sources:
        return
    n_components = len(normalization.order)
    writer.create_variable(
        "sources", (n_components, plan.n_samples), (n_components, plan.stored_chunk_samples)
    )
    remaining = [
        partition
        for partition in plan.partitions
        if f"written-{partition.start}" not in context.checkpoints.existing_names
    ]
    task = partial(_write_partition, context.recording, plan, writer, context.checkpoints)
    context.runner.map(task, remaining, stage="write")


def _write_partition(
    recording: Recording,
    plan: RunPlan,
    writer: ResultWriter,
    checkpoints: CheckpointStore,
    partition: range,
) -> None:
    decomposition = Decomposition(writer.get_result(), recording)
    is_resuming = "totals" in checkpoints.existing_names
    for start, stop in plan.split_partition(partition):
        is_resuming = is_resuming and _is_written(decomposition, start, stop)
        if not is_resuming:
            sources = decomposition.unmix(decomposition.read_signal(start, stop), start)
            writer.write_region("sources", (slice(None), slice(start, stop)), sources)
    checkpoints.save(f"written-{partition.start}", _Written())


def _is_written(decomposition: Decomposition, start: int, stop: int) -> bool:
    """Chunks that pass their checksums were completed by an earlier attempt."""
    try:
        decomposition.read_sources(start, stop)
    except UnreadableResultError:
        return False
    return True
