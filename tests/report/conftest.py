import shutil
from datetime import UTC, datetime

import mne
import numpy as np
import pytest

import streamica
from streamica.simulate import simulate_eeg


@pytest.fixture(scope="session")
def eeg_result(tmp_path_factory):
    """EEG with every artifact, a response 0.3 s after each tone, and a span that is marked bad."""
    directory = tmp_path_factory.mktemp("report")
    raw = simulate_eeg(seconds=90, n_channels=8).raw
    tones = np.arange(2, 88, 2.1)
    response = np.exp(-(((raw.times - tones[:, None] - 0.3) / 0.04) ** 2)).sum(axis=0)
    field = np.array([0.2, 0.3, 0.8, 1.0, 0.5, 0.7, 0.4, 0.1])
    raw = mne.io.RawArray(raw.get_data() + 6e-5 * np.outer(field, response), raw.info)
    raw.set_meas_date(datetime(2024, 5, 1, 9, 30, tzinfo=UTC))
    raw.annotations.append(tones, 0, "tone")
    raw.annotations.append(69.5, 3, "BAD_cough")
    raw.save(directory / "rest_raw.fif")
    streamica.separate(directory / "rest_raw.fif", directory / "rest.zarr", block="30s")
    return directory / "rest.zarr"


@pytest.fixture(scope="module")
def browser():
    """Playwright's event loop must end before other modules start theirs."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("install Chromium to test the page")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens a report, and fails the test if the page raises, complains or asks for another file."""
    page = browser.new_page()
    faults = []
    page.on("pageerror", faults.append)
    page.on("console", faults.append)
    page.on("request", lambda request: request.is_navigation_request() or faults.append(request))

    def open_page(location):
        page.goto(f"file://{location}")
        return page

    yield open_page
    page.close()
    assert not faults
