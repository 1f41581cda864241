"""Cleaning of an in-memory input into a copy of the same type."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from streamica.decomposition.input_identity import get_source, reopen_input
from streamica.decomposition.projection import Decomposition
from streamica.errors import InvalidOptionError
from streamica.pipeline.clean import Written, create_cleaned_recording, resolve_interval
from streamica.pipeline.execution.settings import Execution
from streamica_storage.formats.copies import copy_with_samples
from streamica_storage.formats.dispatch import open_recording, require_unchanged
from streamica_storage.recording import (
    Recording,
    Samples,
    choose_chunk_length,
    concatenation,
    split_range,
)
from streamica_storage.results.result import Result


def create_cleaned_copy(
    result: Result,
    execution: Execution,
    *,
    recording: Any,
    start: int | str | None,
    stop: int | str | None,
    **request: Any,
) -> Any:
    """Return one copy, or for concatenated objects a list of those in the interval, in the given
    order.
    """
    source = get_source(result, recording)
    objects = list(source) if isinstance(source, list | tuple) else [source]
    if any(isinstance(item, str | os.PathLike) for item in objects):
        raise InvalidOptionError(
            f"{result.metadata.name} is a file, so its cleaned copy needs an output. "
            "Name one; "
            "or separate an array, a Raw or Epochs, and pass that as `recording`."
        )
    first, last = resolve_interval(result, start, stop)
    with (
        reopen_input(result, source) as full_recording,
        execution.open_runner([], local=True) as runner,
    ):
        cleaned = create_cleaned_recording(Decomposition(result, full_recording), **request)
        cropped = concatenation.crop_recording(cleaned.recording, first, last)
        intervals = split_range(cropped.n_samples, choose_chunk_length(len(cropped.channels)))
        values = np.hstack(
            runner.map(lambda interval: cropped.read(*interval), intervals, stage="clean")
        )
    require_unchanged(full_recording)
    Written.create_and_log([], cleaned.components, list(cleaned.warnings))
    original_annotations = set(
        concatenation.crop_recording(full_recording, first, last).annotations
    )
    copies = _split_into_copies(objects, result, cropped, values, first, original_annotations)
    return copies if isinstance(source, list | tuple) else copies[0]


def _split_into_copies(
    objects: list[Any],
    result: Result,
    cropped: Recording,
    values: Samples,
    first: int,
    original_annotations: set[Any],
) -> list[Any]:
    options = result.metadata.options
    copies = {}
    files = [
        open_recording(item, sampling_rate=options["rate"], variable=options["variable"])
        for item in objects
    ]
    index_by_name = {
        channel.name: channel_index for channel_index, channel in enumerate(cropped.channels)
    }
    added = replace(
        cropped,
        annotations=tuple(
            annotation
            for annotation in cropped.annotations
            if annotation not in original_annotations
        ),
    )
    # The start of each file in turn, within `values`.
    start = -first - result.metadata.first_sample
    for file in concatenation.sort_by_start_time(files):
        low = max(start, 0)
        high = min(start + file.n_samples, cropped.n_samples)
        if low < high:
            index = next(position for position, other in enumerate(files) if other is file)
            samples = values[[index_by_name[channel.name] for channel in file.channels], low:high]
            annotations = concatenation.crop_recording(added, low, high).annotations
            copies[index] = copy_with_samples(
                objects[index], file, samples, first=low - start, added=annotations
            )
        start += file.n_samples
    return [copies[index] for index in sorted(copies)]
