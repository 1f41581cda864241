"""The pipeline that fits a new decomposition."""

from functools import partial

from streamica.errors import UnusableRecordingError
from streamica.pipeline.context import RunContext
from streamica.pipeline.options import Options
from streamica.pipeline.stages.initial_fit import fit_from_cold_start
from streamica.pipeline.stages.label import write_labels
from streamica.pipeline.stages.metadata import check_sample_count
from streamica.pipeline.stages.normalization import ComponentNormalization
from streamica.pipeline.stages.planning import plan_run
from streamica.pipeline.stages.tracking import smooth_and_refine, track_mixing
from streamica.pipeline.stages.whitening import compute_moments, fit_coordinates, require_samples
from streamica.pipeline.stages.write import create_attributes, create_variables, write_result
from streamica_storage.recording import Recording
from streamica_storage.recording.channels import ChannelSelection, select_channels

MAX_CHANNELS = 1024


class SeparatePipeline:
    origin = None

    def select_channels(self, recording: Recording, options: Options) -> ChannelSelection:
        """Select the channels, and refuse a recording that exceeds the limits before reading it."""
        selection = select_channels(recording, channels=options.channels, exclude=options.exclude)
        n_channels = len(selection.separated_indices)
        require_samples(recording.name, n_samples=recording.n_samples, n_channels=n_channels)
        if n_channels > MAX_CHANNELS:
            raise UnusableRecordingError(
                f"{recording.name} has {n_channels} channels, and the limit is {MAX_CHANNELS}. "
                "Choose some with --channels; or, if its axes are swapped, name them 'channel' "
                "and 'time'."
            )
        return selection

    def run_stages(self, context: RunContext) -> None:
        planned = plan_run(context, omit_bad_channels=True)
        moments = compute_moments(context, planned)
        coordinates = fit_coordinates(context, moments, planned.statistics.quantization_steps)
        initializer = partial(fit_from_cold_start, context.options.solver_settings)
        tracked = track_mixing(context, planned, moments, coordinates, initializer)
        totals, refinement = smooth_and_refine(context, tracked)
        normalization = ComponentNormalization.from_variances(coordinates, totals)
        variables = create_variables(context, tracked, totals, refinement, normalization)
        warnings = check_sample_count(tracked.fitted_blocks.outcomes, len(normalization.order))
        attributes = create_attributes(context, tracked, refinement, warnings)
        write_result(context, tracked.fitted_blocks.plan, normalization, variables, attributes)
        write_labels(context, tracked.initial_fit, normalization)
