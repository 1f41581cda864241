"""The report's content and the matplotlib figures, without a browser."""

import io
from pathlib import Path

import matplotlib
import mne
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot

import streamica
from streamica.archive.entries import create_entry
from streamica.archive.items import Item
from streamica.errors import InvalidOptionError
from streamica.report import formatting
from streamica.report.excerpts import signals
from streamica.report.excerpts.collection import collect_excerpts
from streamica.report.review import Review
from streamica.report.topography import GRID_SIZE, compute_topographies, interpolate_field
from streamica_storage.errors import UnwritableOutputError
from streamica_storage.results.amend import amend_result
from streamica_storage.results.dataset import resolve_result
from streamica_storage.results.result import Result

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_report_states_interval_and_applied_components(eeg_result, tmp_path):
    applied = streamica.apply(eeg_result, eeg_result.with_name("rest_raw.fif"), start="30s")

    page = Path(streamica.write_report(applied, tmp_path / "page.html")).read_text()

    assert "30 s into the recording" in page
    assert "those of an earlier result, held" in page
    assert "<td>0:01:09.5</td>" in page


def test_report_size_is_independent_of_recording_length(tmp_path, rng):
    def get_report_size(length):
        result = streamica.separate(rng.laplace(size=(2, length)), block=5000, fun="logcosh")
        return Path(streamica.write_report(result, tmp_path / "page.html")).stat().st_size

    assert get_report_size(500_000) < 1.5 * get_report_size(50_000)


def test_report_replaces_only_a_report(eeg_result, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    streamica.write_report(eeg_result, tmp_path / "page.html")

    streamica.write_report(eeg_result, tmp_path / "page.html")
    with pytest.raises(UnwritableOutputError, match="is not a report"):
        streamica.write_report(eeg_result, tmp_path / "index.html")
    with pytest.raises(InvalidOptionError, match=r"ends in \.html"):
        streamica.write_report(eeg_result, tmp_path / "page.pdf")

    assert (tmp_path / "index.html").read_text() == "mine"


def test_topography_has_nose_up_and_right_ear_right(eeg_result):
    result = Result.open(eeg_result)
    labels = result["label"].tolist()
    fields = compute_topographies(result).fields

    (blink_row, _), (_, jaw_column) = (
        np.unravel_index(fields[labels.index(label)].argmax(), (GRID_SIZE, GRID_SIZE))
        for label in ("eog", "muscle")
    )

    assert blink_row < GRID_SIZE / 4
    assert jaw_column > GRID_SIZE * 3 / 4


def test_plots_return_matplotlib_figures(eeg_result):
    component = streamica.plot_component(eeg_result, 0)

    assert component.get_suptitle().startswith("Component 0 · eyes")
    assert len(streamica.plot_maps(eeg_result).axes) == 8
    labelled = np.isin(streamica.open(eeg_result).label, ["eog", "ecg"]).sum()
    assert len(streamica.plot_maps(eeg_result, "eog,ecg").axes) == labelled > 1
    titles = [axes.get_title("left") for axes in streamica.plot_overview(eeg_result).axes]
    assert titles[1] == "Change of the maps"
    assert titles[2].startswith("Eyes: Fp")


def test_plots_do_not_parse_names_as_math(rng):
    raw = mne.io.RawArray(rng.laplace(size=(2, 500)), mne.create_info([r"$\no$", "b"], 100, "eeg"))

    figure = streamica.plot_component(streamica.separate(raw), 0)

    figure.savefig(io.BytesIO())
    assert r"$\no$" in [tick.get_text() for tick in figure.axes[0].get_yticklabels()]


@given(seed=st.integers(0, 1000), count=st.integers(12, 64))
def test_topography_of_single_electrode_has_no_side_lobe(seed, count):
    rng = np.random.default_rng(seed)
    positions = rng.uniform(-0.7, 0.7, (count, 2))
    pixels = rng.uniform(-1, 1, (400, 2))
    distances = np.linalg.norm(pixels[:, None] - positions, axis=2)

    fields = interpolate_field(positions, np.eye(count), pixels)

    assert fields.min() >= 0
    assert np.abs(fields[distances > np.sort(distances)[:, 4:5]]).max() == 0
    np.testing.assert_allclose(
        interpolate_field(positions, np.eye(count), positions), np.eye(count), atol=1e-4
    )


def test_variance_fractions_of_correlated_components_sum_to_one(rng):
    sources = rng.laplace(size=(4, 5000)) ** 3
    sources[:, ::10] += rng.normal(size=500) * 8

    result = streamica.separate((np.eye(4) + 0.5) @ sources)

    assert result.explained_variance.sum() == pytest.approx(1)


def test_excerpts_of_partly_read_recording_find_spike(rng, monkeypatch):
    monkeypatch.setattr(signals, "choose_chunk_length", lambda n_channels: 1200)
    data = rng.uniform(-1, 1, size=(2, 200_000))
    data[0, 123_456:123_556] *= 8
    result = resolve_result(streamica.separate(data, rate=100, block=20_000, fun="cube"))

    excerpts = collect_excerpts(result, Review.from_result(result))

    assert excerpts.searched_fraction < 0.5
    assert 123_456 - 1000 < excerpts.component_excerpts.starts[0, 0] < 123_456


def test_erps_include_trigger_events(rng):
    data = rng.laplace(size=(3, 6000))
    onsets = np.arange(100, 5800, 150)
    data[2] = 0
    data[2, onsets] = 7
    data[0, onsets + 20] = 6
    info = mne.create_info(["a", "b", "STI"], 50, ["eeg", "eeg", "stim"])
    result = resolve_result(streamica.separate(mne.io.RawArray(data, info)))

    (response,) = collect_excerpts(result, Review.from_result(result)).erps

    assert (response.name, response.n_trials) == ("STI: 7", len(onsets))
    assert response.time[np.abs(response.average).max(axis=0).argmax()] == pytest.approx(0.4)


def test_change_point_is_located_in_file_and_flagged_until_review(tmp_path, rng):
    files = [tmp_path / f"run{n}.npy" for n in (1, 2)]
    for file in files:
        np.save(file, rng.laplace(size=(12, 1000)))
    streamica.separate(files, tmp_path / "out.zarr", rate=10)
    result = Result.open(tmp_path / "out.zarr")
    item = Item("out", ("run1.npy", "run2.npy"))
    routine = create_entry(item, "separated", result, [])
    assert not routine.notes
    assert "samples are few" in routine.remarks[0]

    result = amend_result(result, {"jumps": [1655]})

    assert formatting.list_timeline_entries(result)[-1].start == "0:01:05.5"
    message = "The mixing jumps at 0:01:05.5 in run2.npy."
    assert create_entry(item, "separated", result, []).notes == (message,)
    streamica.mark(result, clear=True)
    reviewed = create_entry(item, "separated", result, [])
    assert not reviewed.notes
    assert message in reviewed.remarks
