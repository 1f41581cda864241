"""BrainVision's core format: multiplexed floats, with voltages in microvolts."""

from collections.abc import Iterator, Sequence
from math import atan2, degrees, hypot
from pathlib import Path

from streamica_storage.formats.brainvision.header import BAD_CHANNELS_KEY, CHANNEL_TYPES_KEY, Header
from streamica_storage.formats.stream import Stream, write_frames
from streamica_storage.recording import Annotation, Channel, Recording, discontinuities
from streamica_storage.recording.channel_types import VOLTS_PER_UNIT

_MARKER_TYPES = {
    *("Stimulus", "Response", "Comment", "New Segment", "Bad Interval", "DC Correction"),
    *("SyncStatus", "Time 0", "Scanner", "Optic", "Event", "Toggle"),
}


def write(stream: Stream, path: Path) -> list[str]:
    recording = stream.recording
    sampling_rate = stream.require_sampling_rate()
    data_path = path.with_suffix(".eeg")
    marker_path = path.with_suffix(".vmrk")
    gains = [
        1e6 * VOLTS_PER_UNIT[channel_column.unit] if _is_voltage(channel_column) else 1.0
        for channel_column in recording.channels
    ]
    warnings = write_frames(stream, data_path, gains)
    source = stream.find_source_file(".vhdr")
    common = ["", "[Common Infos]", "Codepage=UTF-8", f"DataFile={data_path.name}"]
    header = [
        "Brain Vision Data Exchange Header File Version 1.0",
        *common,
        f"MarkerFile={marker_path.name}",
        "DataFormat=BINARY",
        "DataOrientation=MULTIPLEXED",
        f"NumberOfChannels={len(gains)}",
        f"SamplingInterval={1e6 / sampling_rate:.17g}",
        *("", "[Binary Infos]", "BinaryFormat=IEEE_FLOAT_32"),
        *_format_channel_lines(recording.channels),
        Header.read(source).comment if source else "",
        *filter(None, [recording.history]),
    ]
    marker_lines = [
        "Brain Vision Data Exchange Marker File, Version 1.0",
        *common,
        *("", "[Marker Infos]"),
        *(
            f"Mk{number}={line}"
            for number, line in enumerate(
                _format_markers(recording, sampling_rate, bool(source)), 1
            )
        ),
    ]
    for file, lines in ((path, header), (marker_path, marker_lines)):
        file.write_text("\n".join(lines) + "\n", encoding="utf-8", newline="\r\n")
    return warnings


def _is_voltage(channel: Channel) -> bool:
    """MNE assigns volts to a trigger channel, whose codes must not be scaled."""
    return channel.unit in VOLTS_PER_UNIT and channel.channel_type != "stim"


def _escape_field(text: str) -> str:
    return " ".join(text.splitlines()).replace(",", r"\1")


def _format_channel_lines(channels: Sequence[Channel]) -> Iterator[str]:
    numbered = list(enumerate(channels, 1))
    yield from ("", "[Channel Infos]")
    for number, channel in numbered:
        unit = "µV" if _is_voltage(channel) else channel.channel_type != "stim" and channel.unit
        yield f"Ch{number}={_escape_field(channel.name)},,1,{_escape_field(unit or 'n/a')}"
    # If only some channels have positions, MNE does not type the others as EEG.
    if (eeg := [channel for channel in channels if channel.channel_type == "eeg"]) and all(
        channel.position for channel in eeg
    ):
        yield from ("", "[Coordinates]")
        yield from (
            f"Ch{number}={_format_spherical_coordinates(*channel.position or (0, 0, 0))}"
            for number, channel in numbered
        )
    yield from (
        "",
        "[Comment]",
        f"{CHANNEL_TYPES_KEY}={','.join(channel.channel_type for channel in channels)}",
    )
    bad_numbers = ",".join(str(number) for number, channel in numbered if channel.is_bad)
    yield f"{BAD_CHANNELS_KEY}={bad_numbers}"


def _format_spherical_coordinates(x: float, y: float, z: float) -> str:
    """The radius in mm; θ from the vertex, negative on the left; φ from the line of the ears."""
    side = -1 if x < 0 else 1
    theta = side * atan2(hypot(x, y), z)
    phi = atan2(side * y, side * x)
    return f"{1e3 * hypot(x, y, z):.9g},{degrees(theta):.9g},{degrees(phi):.9g}"


def _format_markers(
    recording: Recording, sampling_rate: float, has_marker_types: bool
) -> Iterator[str]:
    start = recording.start_time
    yield "New Segment,,1,1,0" + (f",{start.year:04}{start:%m%d%H%M%S%f}" if start else "")
    numbers = {channel.name: number for number, channel in enumerate(recording.channels, 1)}
    for annotation in sorted(recording.annotations, key=lambda annotation: annotation.onset):
        first, last = discontinuities.get_sample_interval(annotation, sampling_rate)
        if last < 0 or first > recording.n_samples:
            continue
        first = min(max(first, 0), recording.n_samples - 1)
        marker_type, text = map(_escape_field, _split_marker_text(annotation, has_marker_types))
        size = last - first or int(discontinuities.is_discontinuity(annotation))
        for channel in [numbers.get(name, 0) for name in annotation.channels] or [0]:
            yield f"{marker_type},{text},{first + 1},{size},{channel}"


def _split_marker_text(annotation: Annotation, has_marker_types: bool) -> tuple[str, str]:
    """Split MNE's ``Stimulus/S  1``. Discontinuities and bad intervals get their marker types."""
    marker_type, slash, text = annotation.text.partition("/")
    if slash and (has_marker_types or marker_type in _MARKER_TYPES):
        return marker_type, text
    if discontinuities.is_discontinuity(annotation):
        return "New Segment", annotation.text
    return "Bad Interval" if discontinuities.is_bad_annotation(
        annotation
    ) else "Comment", annotation.text
