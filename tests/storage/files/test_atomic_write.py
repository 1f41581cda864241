"""An interrupted overwrite of a multi-file output never pairs old and new files."""

import itertools
import os

import pytest

import streamica
from streamica_storage.formats.dispatch import open_recording


class SimulatedKill(BaseException):
    pass


def read_shape(path):
    try:
        recording = open_recording(path)
    except streamica.StorageError:
        return None
    return len(recording.channels), recording.n_samples


def fail_renames(monkeypatch, error, failing_indices):
    indices = itertools.count()
    rename = os.rename

    def rename_or_fail(*arguments):
        if next(indices) in failing_indices:
            raise error
        rename(*arguments)

    monkeypatch.setattr(os, "rename", rename_or_fail)


@pytest.mark.parametrize(("suffix", "n_files"), [(".vhdr", 3), (".set", 2), (".wav", 2)])
def test_overwrite_killed_at_any_rename_leaves_no_readable_mixture(
    tmp_path, monkeypatch, rng, suffix, n_files
):
    path = tmp_path / f"output{suffix}"
    for kill_index in range(2 * n_files):
        streamica.convert(rng.normal(size=(8, 500)), path, rate=100, overwrite=True)
        with monkeypatch.context() as patch:
            fail_renames(patch, SimulatedKill, range(kill_index, 99))
            with pytest.raises(SimulatedKill):
                streamica.convert(rng.normal(size=(4, 500)), path, rate=100, overwrite=True)

        assert read_shape(path) == (None if kill_index else (8, 500))


@pytest.mark.parametrize("failing_index", range(6))
def test_overwrite_with_a_failed_rename_restores_the_old_files(
    tmp_path, monkeypatch, rng, failing_index
):
    path = tmp_path / "output.vhdr"
    streamica.convert(rng.normal(size=(8, 500)), path, rate=100)
    fail_renames(monkeypatch, PermissionError, [failing_index])

    with pytest.raises(streamica.StorageError, match="cannot be written"):
        streamica.convert(rng.normal(size=(4, 500)), path, rate=100, overwrite=True)

    assert read_shape(path) == (8, 500)
