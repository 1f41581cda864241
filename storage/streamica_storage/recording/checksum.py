"""Checksums of a recording's samples that do not depend on how the samples are read."""

import hashlib
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from zlib_ng import zlib_ng

from streamica_storage.recording import Samples

_BYTES_PER_SAMPLE = 4


@dataclass(frozen=True, eq=False)
class ChannelChecksums:
    """The CRC-32 of each channel's samples as float32. Adding two concatenates their intervals."""

    crcs: NDArray[np.uint32]
    n_samples: int

    @classmethod
    def from_samples(cls, samples: Samples) -> Self:
        """Compute the checksums of (n_channels, n_samples)."""
        crcs = [zlib_ng.crc32(np.ascontiguousarray(channel, "<f4")) for channel in samples]
        return cls(np.array(crcs, np.uint32), samples.shape[1])

    def __add__(self, later: Self) -> Self:
        byte_count = _BYTES_PER_SAMPLE * later.n_samples
        pairs = zip(self.crcs.tolist(), later.crcs.tolist(), strict=True)
        crcs = [zlib_ng.crc32_combine(first, second, byte_count) for first, second in pairs]
        return type(self)(np.array(crcs, np.uint32), self.n_samples + later.n_samples)

    def compute_digest(self) -> str:
        """Return the text that a result stores as its ``checksum``."""
        return "crc32:" + hashlib.sha256(self.crcs.astype("<u4").tobytes()).hexdigest()[:32]


def compute_legacy_checksum(samples: Samples, start: int) -> int:
    """Return an interval's term of the integer ``checksum`` that release 0.2.0 stored.

    The terms add up modulo 2³². The sum ignores a change of sign, so it is only ever verified.
    """
    bits = np.asarray(samples, np.float32).view(np.uint32)
    sample_weights = 2 * (start + np.arange(bits.shape[1])) + 1
    channel_weights = 2 * (np.arange(len(bits)) + 2**30) + 1
    by_sample = bits.sum(0, np.uint32) @ sample_weights.astype(np.uint32)
    by_channel = bits.sum(1, np.uint32) @ channel_weights.astype(np.uint32)
    return (int(by_sample) + int(by_channel)) % 2**32
