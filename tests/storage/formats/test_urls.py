"""Recordings in an object store, whose client differs from a disk in many small ways."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import h5py
import numpy as np
import pytest

from streamica.api.convert import convert
from streamica_storage.errors import ReadFailedError, UnreadableRecordingError
from streamica_storage.formats.dispatch import open_recording

VALUES = np.random.default_rng(0).normal(0, 0.1, (3, 2000)).astype("f4")


@pytest.mark.parametrize("suffix", [".zarr", ".edf", ".wav", ".csv"])
def test_url_is_written_replaced_and_read(bucket, suffix):
    url = f"{bucket}/sub é/a{suffix}"
    convert(np.tile(VALUES, 2), url, rate=100)

    convert(VALUES, url, rate=100, overwrite=True)

    back = open_recording(url)
    assert (back.n_samples, back.sampling_rate) == (2000, 100)
    np.testing.assert_allclose(back.read(150, 950), VALUES[:, 150:950], atol=1e-5)


@pytest.mark.parametrize("name", ["a.npy", "a.h5"])
def test_url_array_is_read_and_its_removal_named(s3, bucket, tmp_path, name):
    np.save(tmp_path / "a.npy", VALUES)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["signal"] = VALUES
    s3.put_file(str(tmp_path / name), f"{bucket}/{name}")
    recording = open_recording(f"{bucket}/{name}")

    np.testing.assert_array_equal(recording.read(5, 50), VALUES[:, 5:50])
    s3.rm(f"{bucket}/{name}")
    with pytest.raises(ReadFailedError, match=name):
        recording.read(5, 50)


def test_url_with_disk_only_format_is_refused(bucket):
    convert(VALUES, f"{bucket}/a.fif", rate=100)

    with pytest.raises(UnreadableRecordingError, match="only from a disk"):
        open_recording(f"{bucket}/a.fif")


def test_url_without_range_requests_is_refused_except_text(tmp_path):
    for name in ("a.edf", "a.csv"):
        convert(VALUES, tmp_path / name, rate=100)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            assert open_recording(f"{url}/a.csv").n_samples == 2000
            with pytest.raises(UnreadableRecordingError, match="ranges"):
                open_recording(f"{url}/a.edf")
        finally:
            server.shutdown()
