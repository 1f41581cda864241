"""What all stages of a run share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from typing import Concatenate

from streamica.decomposition.input_identity import RunInput
from streamica.pipeline.execution.runner import Runner
from streamica.pipeline.execution.settings import StageHook
from streamica.pipeline.options import Options
from streamica_storage.recording import Recording
from streamica_storage.recording.channels import ChannelSelection
from streamica_storage.results.checkpoints import CheckpointStore
from streamica_storage.results.writer import ResultWriter


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """It stays in the driver. Tasks receive only the fields that they need.

    Attributes
    ----------
    recording : the interval of `run_input` that is separated, staged for fast random access
    """

    run_input: RunInput
    recording: Recording
    selection: ChannelSelection
    options: Options
    writer: ResultWriter
    checkpoints: CheckpointStore
    runner: Runner
    run_stage: StageHook


type Stage[**Parameters, Value] = Callable[Concatenate[RunContext, Parameters], Value]


def define_stage[**Parameters, Value](
    name: str,
) -> Callable[[Stage[Parameters, Value]], Stage[Parameters, Value]]:
    """Run the decorated function through the context's hook, which shows it under `name`."""

    def decorate_function(function: Stage[Parameters, Value]) -> Stage[Parameters, Value]:
        @wraps(function)
        def run_stage(
            context: RunContext, /, *args: Parameters.args, **kwargs: Parameters.kwargs
        ) -> Value:
            return context.run_stage(name, partial(function, context, *args, **kwargs))

        return run_stage

    return decorate_function
