"""The first stage: estimation of the preprocessing, and the plan of the run."""

import logging
from dataclasses import dataclass
from functools import partial

from streamica.pipeline.context import RunContext, define_stage
from streamica.pipeline.plan import RunPlan, compute_block_edges
from streamica.preprocess.channel_statistics import ChannelStatistics, estimate_preprocessing
from streamica.preprocess.signal import Signal

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PlannedRun:
    signal: Signal
    statistics: ChannelStatistics
    plan: RunPlan


@define_stage("survey")
def plan_run(context: RunContext, *, omit_bad_channels: bool) -> PlannedRun:
    recording = context.recording
    options = context.options
    task = partial(
        estimate_preprocessing,
        recording,
        context.selection.separated_indices,
        highpass=options.highpass,
        notch=options.notch,
        lowpass=options.lowpass,
        omit_bad_channels=omit_bad_channels,
    )
    statistics = context.checkpoints.load_or_compute(
        "channel-statistics", ChannelStatistics, partial(context.runner.call, task, stage="survey")
    )
    signal = Signal(recording, statistics.preprocessing, options.skip)
    n_channels = len(signal.channel_indices)
    max_components = options.get_max_components(n_channels)
    create_plan = partial(
        RunPlan.from_edges,
        compute_block_edges(options.block, recording, max_components),
        n_channels=n_channels,
        n_components=max_components,
        margin=signal.margin,
    )
    plan = context.checkpoints.load_or_compute("plan", RunPlan, create_plan)
    logger.debug("Channels omitted by type or option: %s", context.selection.omission_reasons)
    for index, reason in zip(statistics.bad_indices, statistics.bad_reasons, strict=True):
        logger.debug("Channel %r is omitted as %s.", recording.channels[index].name, reason)
    logger.debug("highpass=%s and notch=%s give %s.", options.highpass, options.notch, signal.band)
    logger.debug(
        "block=%s gives %d blocks in %d groups; about %.0f%% of the samples are usable.",
        options.block,
        plan.n_blocks,
        len(plan.block_groups),
        100 * statistics.usable_fraction,
    )
    return PlannedRun(signal, statistics, plan)
