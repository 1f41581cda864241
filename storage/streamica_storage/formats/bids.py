"""Channel metadata, events and positions from the sidecars of a BIDS data set."""

import csv
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import isfinite
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamica_storage.files import locations
from streamica_storage.formats.bids_inheritance import find_sidecars
from streamica_storage.formats.reading import InvalidInputError
from streamica_storage.recording import Annotation, Channel, Recording

Row = dict[str, str]

_CHANNEL_TYPES = {
    **{kind: kind for kind in ("eeg", "ecog", "seeg", "dbs", "eog", "ecg", "emg", "resp")},
    **dict.fromkeys(("heog", "veog"), "eog"),
    **dict.fromkeys(("megmag", "meggradaxial"), "mag"),
    **dict.fromkeys(("megrefmag", "megrefgradaxial", "megrefgradplanar"), "ref_meg"),
    "meggradplanar": "grad",
    "nirscwamplitude": "fnirs_cw_amplitude",
    "trig": "stim",
}
_METRES_PER_UNIT = {"m": 1.0, "cm": 1e-2, "mm": 1e-3}
_SYSTEMS_WITH_ANTERIOR_X = ("ctf", "4dbti", "kityokogawa", "eeglab", "eeglab-hj")
_TEXT_COLUMNS = ("trial_type", "value", "event_type", "stim_type")


def apply_sidecars(recording: Recording, location: str) -> Recording:
    if not (sidecar_files := find_sidecars(location)):
        return recording
    tables = {
        name: _read_rows(files[-1])
        for name, files in sidecar_files.items()
        if name.endswith(".tsv")
    }
    rows = {row.get("name"): row for row in tables.get("channels.tsv", ())}
    entities, _, datatype = location.rpartition("_")

    # Release 0.1.0 read only the recording's own channels.tsv, and never cleared a bad flag.
    legacy = recording.legacy_view or recording
    if f"{entities}_channels.tsv" in sidecar_files.get("channels.tsv", ()):
        pairs = ((c, _update_channel(c, rows.get(c.name, {}))) for c in legacy.channels)
        channels = tuple(replace(new, is_bad=old.is_bad or new.is_bad) for old, new in pairs)
        legacy = replace(legacy, channels=channels)
    positions = _parse_positions(
        tables.get("electrodes.tsv", ()),
        merge_json_sidecars(sidecar_files.get("coordsystem.json", ())),
    )
    metadata = merge_json_sidecars(sidecar_files.get(f"{datatype.partition('.')[0]}.json", ()))
    warnings = list(recording.warnings)
    if rows and not any(channel.name in rows for channel in recording.channels):
        warnings.append("has none of the channels in its channels.tsv, which is therefore ignored.")
    return replace(
        recording,
        channels=tuple(
            replace(
                _update_channel(c, rows.get(c.name, {})), position=positions.get(c.name, c.position)
            )
            for c in recording.channels
        ),
        annotations=_merge_events(recording, [*_parse_events(tables.get("events.tsv", ()))]),
        line_frequency=_parse_number(metadata.get("PowerLineFrequency"))
        or recording.line_frequency,
        warnings=tuple(warnings),
        legacy_view=legacy,
    )


def _read_text(location: str) -> str:
    fs, path = locations.get_filesystem(location)
    return str(fs.cat_file(path).decode("utf-8-sig", errors="replace"))


def _read_rows(table: str) -> list[Row]:
    """Return each row's non-empty cells, by lower-case column name."""
    rows = csv.DictReader(_read_text(table).splitlines(), delimiter="\t", restval="")
    cells = (
        {key.strip().lower(): value.strip() for key, value in row.items() if key} for row in rows
    )
    return [
        {key: value for key, value in row.items() if value.lower() not in ("", "n/a")}
        for row in cells
    ]


def merge_json_sidecars(files: Sequence[str]) -> dict[str, Any]:
    """Merge JSON sidecars. A later file, which is nearer to the recording, takes precedence."""
    metadata: dict[str, Any] = {}
    for file in files:
        try:
            metadata |= json.loads(_read_text(file).strip() or "{}")
        except (ValueError, TypeError) as error:
            name = locations.strip_credentials(file)
            raise InvalidInputError(
                f"has a sidecar that is not a JSON object: {name}. Correct that file."
            ) from error
    return metadata


def _parse_number(value: Any) -> float | None:
    try:
        return number if isfinite(number := float(value)) else None
    except TypeError, ValueError:
        return None


def _update_channel(channel: Channel, row: Row) -> Channel:
    declared = row.get("type", "").lower()
    return replace(
        channel,
        channel_type=_CHANNEL_TYPES.get(declared, "misc") if declared else channel.channel_type,
        is_type_inferred=channel.is_type_inferred and not declared,
        unit=channel.unit or row.get("units", ""),
        is_bad={"bad": True, "good": False}.get(row.get("status", "").lower(), channel.is_bad),
    )


def _parse_events(rows: Sequence[Row]) -> Iterator[Annotation]:
    for row in rows:
        if (onset := _parse_number(row.get("onset"))) is not None:
            text = next((row[name] for name in _TEXT_COLUMNS if name in row), "event")
            yield Annotation(onset, _parse_number(row.get("duration")) or 0.0, text)


def _merge_events(recording: Recording, events: Sequence[Annotation]) -> tuple[Annotation, ...]:
    """Merge the table's events with the file's. The table takes precedence for a duplicate."""

    def get_event_key(annotation: Annotation) -> tuple[int, str]:
        return round(
            annotation.onset * (recording.sampling_rate or 1e3)
        ), annotation.text.rpartition("/")[2]

    listed = set(map(get_event_key, events))
    unlisted = [
        annotation
        for annotation in recording.annotations
        if get_event_key(annotation) not in listed
    ]
    return tuple(sorted([*unlisted, *events], key=lambda annotation: annotation.onset))


def _parse_positions(rows: Sequence[Row], coordinate_system: dict[str, Any]) -> dict[str, Any]:
    """Return the electrodes' positions, in metres and head coordinates."""
    declared = {
        row.get("name", ""): [_parse_number(row.get(axis)) for axis in "xyz"] for row in rows
    }
    known = {
        name: position
        for name, position in declared.items()
        if None not in position and any(position)
    }
    if not known:
        return {}
    metadata = {
        key.removeprefix("i").removeprefix("EEGCoordinate"): str(value).lower()
        for key, value in coordinate_system.items()
    }
    positions = np.array([*known.values()], float)
    # Where no unit is stated, a head has a radius of about a tenth of a metre.
    scale = _METRES_PER_UNIT.get(metadata.get("Units", "")) or 10.0 ** -np.rint(
        np.log10(10 * np.linalg.norm(positions, axis=1).mean())
    )
    landmarks = coordinate_system.get("AnatomicalLandmarkCoordinates") or {}
    is_same_system = all(
        metadata.get(f"AnatomicalLandmarkCoordinate{key}") == metadata.get(key)
        for key in ("System", "Units")
    )
    if is_same_system and {"NAS", "LPA", "RPA"} <= set(landmarks):
        positions = _transform_to_head_frame(
            positions, *np.array([landmarks[name] for name in ("NAS", "LPA", "RPA")], float)
        )
    elif metadata.get("System") in _SYSTEMS_WITH_ANTERIOR_X:
        positions = positions[:, [1, 0, 2]] * [-1, 1, 1]
    return dict(zip(known, map(tuple, (positions * scale).tolist()), strict=True))


def _transform_to_head_frame(
    positions: NDArray[Any], nasion: NDArray[Any], left: NDArray[Any], right: NDArray[Any]
) -> NDArray[Any]:
    """The x axis runs through the ears to the right, and the y axis through the nasion."""
    x = (right - left) / np.linalg.norm(right - left)
    origin = left + x * ((nasion - left) @ x)
    y = (nasion - origin) / np.linalg.norm(nasion - origin)
    return np.asarray((positions - origin) @ np.array([x, y, np.cross(x, y)]).T)
