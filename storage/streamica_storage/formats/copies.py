"""Copies of the user's input objects with replaced samples."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamica_storage.errors import UnwritableOutputError
from streamica_storage.recording import Annotation, Recording, Samples


def copy_with_samples(
    source: Any, recording: Recording, values: Samples, *, first: int, added: Sequence[Annotation]
) -> Any:
    """Return a copy of `source`, which was read as `recording`, with `values` from sample `first`
    on.

    The copy is cropped to those samples. A `Raw` also gets the `added` annotations.
    """
    selection = slice(first, first + values.shape[1])
    is_complete = values.shape[1] == recording.n_samples
    if hasattr(source, "drop_log") and is_complete:
        from streamica_storage.formats.mne.epochs import copy_epochs_with_samples

        return copy_epochs_with_samples(source, values)
    if hasattr(source, "n_times"):
        return _copy_raw(source, values, selection, added)
    if hasattr(source, "data_vars"):
        shape = {len(recording.channels), recording.n_samples}
        names = [name for name, array in source.data_vars.items() if set(array.shape) == shape]
        if len(names) == 1 and is_complete:
            return source.assign(
                {names[0]: _copy_data_array(source[names[0]], recording, values, selection)}
            )
    elif hasattr(source, "dims"):
        return _copy_data_array(source, recording, values, selection)
    elif hasattr(source, "columns"):
        return _copy_data_frame(source, recording, values, selection)
    elif hasattr(source, "dtype"):
        return values.astype(np.result_type(source.dtype, np.float32), copy=False)
    raise UnwritableOutputError(
        f"{recording.name} cannot be copied with these samples. Name an output."
    )


def _copy_raw(raw: Any, values: Samples, selection: slice, added: Sequence[Annotation]) -> Any:
    sampling_rate = raw.info["sfreq"]
    copy = (
        raw.copy()
        .crop(selection.start / sampling_rate, (selection.stop - 1) / sampling_rate)
        .load_data(verbose="error")
    )
    copy[:, :] = values
    for annotation in added:
        copy.annotations.append(
            copy.first_time + annotation.onset, annotation.duration, annotation.text
        )
    return copy


def _copy_data_array(array: Any, recording: Recording, values: Samples, selection: slice) -> Any:
    time_first = array.shape[0] != len(recording.channels)
    cropped = array[selection] if time_first else array[:, selection]
    return cropped.copy(data=values.T if time_first else values)


def _copy_data_frame(frame: Any, recording: Recording, values: Samples, selection: slice) -> Any:
    column_by_name = {str(column): column for column in frame.columns}
    if len(frame) != recording.n_samples or any(
        channel.name not in column_by_name for channel in recording.channels
    ):
        raise UnwritableOutputError(
            f"{recording.name} has gaps or units in its names. Name an output."
        )
    copy = frame.iloc[selection].copy()
    for channel, row in zip(recording.channels, values, strict=True):
        copy[column_by_name[channel.name]] = row
    return copy
