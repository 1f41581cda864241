"""BioSemi's trigger channel, whose upper bits report on the amplifier."""

from dataclasses import dataclass, replace

from streamica_storage.formats.edf import layout as edf
from streamica_storage.recording import Reader, Recording, Samples


@dataclass(frozen=True)
class _TriggerCodeReader:
    reader: Reader
    channel_index: int
    bits: int

    def read(self, start: int, stop: int) -> Samples:
        values = self.reader.read(start, stop).copy()
        values[self.channel_index] %= 2**self.bits
        return values


def mask_status_bits(recording: Recording, bits: int) -> Recording:
    """Keep the lowest `bits`, for a format whose readers would interpret the others as events."""
    header = recording.source_files[0].native_header
    names = [channel_column.name.lower() for channel_column in recording.channels]
    if not (isinstance(header, edf.Header) and header.bytes_per_sample == 3 and "status" in names):
        return recording
    return replace(
        recording, reader=_TriggerCodeReader(recording.reader, names.index("status"), bits)
    )
