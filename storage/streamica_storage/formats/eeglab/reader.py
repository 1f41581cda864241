"""EEGLAB data sets, continuous or epoched, with the fields that MNE does not expose."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from streamica_storage.formats.eeglab.fields import Fields, read_fields, split_struct_array
from streamica_storage.formats.mne import epochs, reader
from streamica_storage.formats.reading import require_local_path
from streamica_storage.recording import Recording


def open_file(location: str, variable: str | None) -> Recording:
    try:
        recording = reader.open_file(location, variable)
    except TypeError as error:
        if "read_epochs_eeglab" not in str(error):
            raise
        return epochs.open_file(location, variable)
    path = Path(require_local_path(location))
    # Samples within the file would be decoded a second time.
    fields = read_fields(path) if path.with_suffix(".fdt").exists() else {}
    statuses = [
        np.ravel(row.get("status", "")).tolist()
        for row in split_struct_array(fields.get("chanlocs"))
    ]
    if len(statuses) != len(recording.channels):
        return recording
    pairs = zip(recording.channels, statuses, strict=True)
    return recording.apply_revision(
        channels=tuple(replace(channel, is_bad=status == ["bad"]) for channel, status in pairs),
        source_files=(replace(recording.source_files[0], start_time=_read_start_time(fields)),),
    )


def _read_start_time(fields: Fields) -> datetime | None:
    try:
        year, month, day, hour, minute, seconds = (
            split_struct_array(fields["etc"])[0]["T0"].ravel().tolist()
        )
        start = datetime(int(year), int(month), int(day), int(hour), int(minute), tzinfo=UTC)
        return start + timedelta(seconds=seconds)
    except LookupError, TypeError, ValueError:
        return None
