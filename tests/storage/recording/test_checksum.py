import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamica_storage.recording.checksum import ChannelChecksums

SAMPLES = np.random.default_rng(0).normal(size=(3, 64))


def compute_digest(samples):
    return ChannelChecksums.from_samples(samples).compute_digest()


@given(st.integers(0, 64))
def test_checksums_of_any_split_add_up_to_the_full_checksum(split_index):
    first, second = map(ChannelChecksums.from_samples, np.hsplit(SAMPLES, [split_index]))

    assert (first + second).compute_digest() == compute_digest(SAMPLES)


@pytest.mark.parametrize(
    "changed",
    [-SAMPLES, SAMPLES[::-1], SAMPLES[:, ::-1], *(SAMPLES * 2.0**power for power in (1, 8, 16))],
)
def test_checksum_of_negated_reordered_or_scaled_samples_differs(changed):
    assert compute_digest(changed) != compute_digest(SAMPLES)
