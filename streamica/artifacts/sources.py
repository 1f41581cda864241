"""The components as a recording that is computed on reading."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from streamica.decomposition.projection import Decomposition
from streamica_storage.recording import Channel, Recording, Samples, SourceFile
from streamica_storage.results.result import Result


@dataclass(frozen=True)
class SourceReader:
    """Reads some components, each multiplied by its gain: as stored, or computed from the
    recording.
    """

    origin: Result | Decomposition
    components: tuple[int, ...]
    gains: Samples | float = 1.0

    def read(self, start: int, stop: int) -> Samples:
        if isinstance(self.origin, Result):
            sources = self.origin.read("sources", (slice(None), slice(start, stop)))
        else:
            sources = self.origin.read_sources(start, stop)
        return np.asarray(sources[list(self.components)] * self.gains, np.float32)

    def compute_peaks(self, interval: tuple[int, int]) -> Samples:
        return np.asarray(np.abs(np.nan_to_num(self.read(*interval))).max(axis=1, keepdims=True))


def create_source_recording(result: Result, reader: SourceReader) -> Recording:
    """Return the components as channels, with MNE's names followed by their labels."""
    names = [f"ICA{index:03d} {result.label[index]}".strip() for index in reader.components]
    start_text = str(result.file_time[0])
    start_time = datetime.fromisoformat(start_text) if start_text else None
    return Recording(
        name=result.metadata.name,
        channels=tuple(map(Channel, names)),
        source_files=(SourceFile("", 0, result.metadata.n_samples, start_time),),
        sampling_rate=result.sampling_rate,
        reader=reader,
        fingerprint=result.metadata.run,
        snapshots=() if isinstance(reader.origin, Result) else reader.origin.recording.snapshots,
    )
