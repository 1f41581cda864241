"""The fields of a BrainVision header that MNE does not expose."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from streamica_storage.recording import Channel, Recording

# The format has no fields for these, so they are stored in its comment section.
CHANNEL_TYPES_KEY = "Channel types"
BAD_CHANNELS_KEY = "Bad channels"


@dataclass(frozen=True)
class Header:
    path: Path
    text: str

    @classmethod
    def read(cls, path: Path) -> Self:
        content = path.read_bytes()
        encoding = "utf-8" if b"Codepage=UTF-8" in content else "cp1252"
        return cls(path, "\n".join(content.decode(encoding, "replace").splitlines()))

    def get_entry(self, key: str) -> str:
        match = re.search(rf"^{key}=(.*)", self.text, re.MULTILINE | re.IGNORECASE)
        return match[1].strip() if match else ""

    @property
    def comment(self) -> str:
        """The recorder's settings and impedances."""
        comment = self.text.partition("[Comment]")[2]
        return re.sub(
            rf"^({CHANNEL_TYPES_KEY}|{BAD_CHANNELS_KEY})=.*\n?", "", comment, flags=re.MULTILINE
        ).strip()

    def find_file(self, key: str, suffix: str) -> Path | None:
        """Return the file that an entry names, or else the one that was renamed with the header."""
        candidates = self.path.parent / self.get_entry(key), self.path.with_suffix(suffix)
        return next((file for file in candidates if file.is_file()), None)


def apply_header(recording: Recording, path: Path) -> Recording:
    header = Header.read(path)
    channel_types = header.get_entry(CHANNEL_TYPES_KEY).split(",")
    bad_numbers = header.get_entry(BAD_CHANNELS_KEY).split(",")

    def restore_channel(number: int, channel: Channel) -> Channel:
        unit = [*header.get_entry(f"Ch{number}").split(","), "", "", ""][3].replace("Â", "") or "µV"
        if len(channel_types) == len(recording.channels) and channel_types[number - 1]:
            channel = replace(
                channel, channel_type=channel_types[number - 1], is_type_inferred=False
            )
        # MNE has already scaled volts and siemens to their base units.
        unit = "" if unit == "n/a" else re.sub(r"^[mµun](?=V$)|^[µu](?=S$)", "", unit)
        return replace(channel, unit=channel.unit or unit, is_bad=str(number) in bad_numbers)

    warnings = list(recording.warnings)
    marker_name = header.get_entry("MarkerFile")
    if marker_name and not header.find_file("MarkerFile", ".vmrk"):
        warnings.append(f"has lost its marker file, {marker_name}, and is read without events.")
    return recording.apply_revision(
        channels=tuple(
            restore_channel(number, channel) for number, channel in enumerate(recording.channels, 1)
        ),
        warnings=tuple(warnings),
    )
