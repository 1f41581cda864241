import os
import shutil
import time
import uuid
from pathlib import Path

import fsspec
import mne
import numpy as np
import pytest
from hypothesis import settings

import streamica
from streamica.simulate import simulate_eeg

# No test reports to Prefect's makers, even where it imports Prefect itself.
os.environ.update(DO_NOT_TRACK="1", PREFECT_SERVER_ANALYTICS_ENABLED="false")

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def recordings():
    """A directory of public recordings, which are too large to keep with the project."""
    directory = os.environ.get("STREAMICA_RECORDINGS")
    if not directory:
        pytest.skip("set STREAMICA_RECORDINGS to a directory of public recordings")
    return Path(directory)


@pytest.fixture(scope="module")
def s3():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        kind = fsspec.get_filesystem_class("s3")
        kind.clear_instance_cache()
        yield kind(use_listings_cache=False)
        kind.clear_instance_cache()
    server.stop()


@pytest.fixture
def bucket(s3):
    name = f"s3://{uuid.uuid4().hex}"
    s3.mkdir(name)
    return name


@pytest.fixture(scope="session")
def truth():
    """Twelve EEG channels with every artifact, beside an annotation and a trigger channel."""
    simulation = simulate_eeg(seconds=120, rate=200, n_channels=12)
    raw = simulation.raw
    trigger = (np.arange(raw.n_times) % 1000 == 500)[None] * 3.0
    info = mne.create_info(["STI 014"], raw.info["sfreq"], "stim")
    raw.add_channels([mne.io.RawArray(trigger, info, verbose="error")], force_update_info=True)
    raw.set_annotations(mne.Annotations([12.5, 70.0], [2.0, 0.0], ["eyes closed", "cue"]))
    return simulation


@pytest.fixture(scope="session")
def eeg_file(truth, tmp_path_factory):
    path = tmp_path_factory.mktemp("eeg") / "rest_raw.fif"
    truth.raw.save(path, verbose="error")
    return path


@pytest.fixture(scope="session")
def separated(eeg_file):
    """The result of `eeg_file`, for tests that leave it as it is."""
    streamica.separate(eeg_file, eeg_file.with_name("rest.zarr"), block="30s")
    return eeg_file.with_name("rest.zarr")


@pytest.fixture
def result_copy(separated, tmp_path):
    return shutil.copytree(separated, tmp_path / "rest.zarr")


def _backdate_files(path):
    """Dated an hour back, a file no longer looks as if it were arriving."""
    then = time.time() - 3600
    for item in (path, *path.rglob("*")):
        os.utime(item, (then, then))
    return path


@pytest.fixture(scope="session")
def write_old_file():
    """Writes a file of the given bytes, or else a small recording."""

    def write(path, content=None, *, seed=0):
        path = Path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            rng = np.random.default_rng(seed)
            np.save(path, rng.normal(size=(3, 3)) @ rng.laplace(size=(3, 4000)))
        else:
            path.write_bytes(content)
        return _backdate_files(path)

    return write
