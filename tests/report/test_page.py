"""The report and an archive's index, in a real browser."""

import csv
import shlex
import shutil
from dataclasses import replace

import mne
import numpy as np
import pytest
from typer.testing import CliRunner

import streamica
from streamica.archive import index
from streamica.archive.entries import Entry, create_entry, get_relative_index_path
from streamica.archive.items import Item
from streamica.artifacts.labels import find_artifact_components
from streamica.cli.app import app
from streamica.errors import InvalidOptionError
from streamica.simulate import simulate_eeg
from streamica_storage.results.amend import amend_result
from streamica_storage.results.result import Result

AWKWARD = [
    "<script>run()</script>",
    '"><img src onerror=f()>',
    "{{ 7*7 }} $\\frac$ &amp;",
    "</script>Ω脳" + "long" * 40,
]
# Text that is cut off, or lies over other text of its chart.
ILLEGIBLE = """() => {
  const box = (node) => node.getBoundingClientRect(), seen = (node) => box(node).width > 0;
  const cut = queryAll("code, h1, h2, h3, figcaption, td").filter((node) =>
    seen(node) && (node.scrollWidth > node.clientWidth + 1 || box(node).right > innerWidth));
  const crowded = queryAll(".plot").flatMap((plot) => queryAll(".x", plot).filter(seen).filter(
    (label, at, labels) => at && box(label).left < box(labels[at - 1]).right));
  return [...cut, ...crowded].map((node) => node.textContent);
}"""


@pytest.fixture
def result(eeg_result, tmp_path):
    """In a folder whose name a shell would split."""
    return shutil.copytree(eeg_result, tmp_path / "Ann's study" / "rest.zarr")


@pytest.fixture(scope="module")
def report(eeg_result):
    return streamica.write_report(eeg_result)


@pytest.fixture(scope="module")
def artifacts(eeg_result):
    return find_artifact_components(Result.open(eeg_result)).tolist()


@pytest.fixture(scope="module")
def brain_component(artifacts):
    return min(set(range(8)) - set(artifacts))


def run_page_command(page, name):
    """Run the page's command as a shell would, and return the last one's outcome."""
    for line in page.inner_text(f"#{name}").split(" && "):
        outcome = CliRunner().invoke(app, shlex.split(line)[1:])
    return outcome


def list_checked(page, where=".component"):
    return page.evaluate(f"queryAll('{where} :checked').map(getComponentIndex)")


def has_overflow(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def read_preview(page):
    """The first scene's span, channels, and values after cleaning, in volts."""
    names, start, after = page.evaluate(
        """() => { const { names, scales, windows: [scene] } = DATA.excerpts.preview;
        const cleaned = computeCleanedChannels(scene, compareWithInitial());
        return [names, scene.start, cleaned.map((values, at) =>
          [...values].map((value) => value * scales[at] / 1e6))] }"""
    )
    return names, slice(start, start + len(after[0])), np.array(after)


def compute_preview_error(page, cleaned):
    """How far the page is from a cleaned file, as a share of that file's amplitude."""
    names, interval, after = read_preview(page)
    written = mne.io.read_raw(cleaned).get_data(names)[:, interval]
    return (after - written).std(axis=1).mean() / written.std(axis=1).mean()


def test_page_selection_survives_reload_until_review_is_stored(
    result, visit, artifacts, brain_component
):
    page = visit(streamica.write_report(result))
    assert list_checked(page) == artifacts

    page.uncheck("#component-0 input")
    page.check(f".tile[data-component='{brain_component}'] input")
    page.reload()
    assert (
        list_checked(page)
        == list_checked(page, ".tile")
        == sorted([*artifacts[1:], brain_component])
    )

    streamica.mark(result, drop=7, keep="artifacts")
    assert list_checked(visit(streamica.write_report(result))) == [7]
    assert "as stored" in page.inner_text("#tally")


def test_page_commands_are_refused_for_another_fit(result, visit, tmp_path, monkeypatch):
    monkeypatch.chdir(result.parent)
    page = visit(streamica.write_report("rest.zarr"))
    monkeypatch.chdir(tmp_path)

    assert run_page_command(page, "mark").exit_code == 0
    assert list(streamica.mark(result).drop) == list_checked(page)

    streamica.separate(simulate_eeg(seconds=20, n_channels=8).raw, result, overwrite=True)
    for name in ("mark", "clean"):
        assert isinstance(refusal := run_page_command(page, name).exception, InvalidOptionError)
        assert "was fitted again" in str(refusal)
    assert streamica.mark(result).stale
    assert not list(tmp_path.glob("*.fif"))
    assert "out of date" in visit(streamica.write_report(result)).inner_text(".warning")
    assert page.locator(".mark").count() == 0


def test_page_mark_command_states_full_review(result, visit, artifacts, brain_component):
    page = visit(streamica.write_report(result))
    page.check(f"#component-{brain_component} input")
    run_page_command(page, "mark")

    page.uncheck(f"#component-{brain_component} input")
    page.uncheck("#component-0 input")
    run_page_command(page, "mark")

    marks = streamica.mark(result)
    assert (list(marks.drop), marks.keep) == (artifacts[1:], (0,))


def test_page_preview_equals_cleaned_file(result, visit, brain_component, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    streamica.mark(result, drop=brain_component)
    page = visit(streamica.write_report(result))
    assert brain_component in list_checked(page, ".tile")
    assert "not stored" in page.inner_text("#tally")  # The labelled ones are not marked yet.

    assert run_page_command(page, "clean").exit_code == 0
    assert page.inner_text("#exactness").startswith("Exactly")
    assert compute_preview_error(page, "rest_clean_raw.fif") < 0.03

    page.uncheck(f"#component-{brain_component} input")
    assert f"{brain_component} added back whole" in page.inner_text("#exactness")
    stale = compute_preview_error(page, "rest_clean_raw.fif")
    (tmp_path / "rest_clean_raw.fif").unlink()
    run_page_command(page, "mark"), run_page_command(page, "clean")
    assert compute_preview_error(page, "rest_clean_raw.fif") < stale / 2


def test_page_repair_excludes_unchecked_component_of_its_label(
    result, visit, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    amend_result(Result.open(result), {"label": ["eog", "line", *[""] * 6]})
    page = visit(streamica.write_report(result))

    page.uncheck("#component-1 input")

    assert page.inner_text("#clean").endswith(",line")
    assert "Dropped components: 0\n" in run_page_command(page, "clean").stdout
    page.uncheck(".repairs [value=line]")
    assert "line" not in shlex.split(page.inner_text("#clean"))[-1]


def test_page_single_spike_is_the_strongest_excerpt(visit, tmp_path, rng):
    sources = rng.laplace(size=(8, 15_000))
    sources[0] *= 0.3
    sources[0, 11_000:11_025] += 12 * np.hanning(25)
    info = simulate_eeg(seconds=10, n_channels=8).raw.info
    mixing = np.linalg.qr(rng.normal(size=(8, 8)))[0]
    result = streamica.separate(mne.io.RawArray(1e-5 * mixing @ sources, info))
    spiking = int(np.abs(result.sources.values[:, 11_012]).argmax())
    page = visit(streamica.write_report(result, tmp_path / "page.html"))

    page.click(f".tile[data-component='{spiking}'] button")

    assert "From 0:00:42" in page.inner_text("#detail .course")
    assert set(page.locator("#detail .scalp span").all_inner_texts()) == set(info.ch_names)
    assert "µV for 1 SD" in page.inner_text("#detail .maps .scale")
    largest = info.ch_names[np.abs(mixing[:, 0]).argmax()]
    assert page.locator("#detail .channel b").first.inner_text() == largest
    with_it, without = page.evaluate(
        "queryAll('#detail .channel path').slice(0, 2).map((path) => path.getBBox().height)"
    )
    assert without < 0.75 * with_it
    page.get_by_role("button", name="Typical").last.click()
    assert "From 0:00:42" not in page.inner_text("#detail .course")

    page.keyboard.press("ArrowRight")
    before = list_checked(page)
    page.keyboard.press("d")
    assert set(before) ^ set(list_checked(page)) == {(spiking + 1) % 8}


def test_page_events_give_erp_and_erp_image(report, visit):
    page = visit(report)
    (response,) = page.evaluate(
        "DATA.excerpts.erps.map((r) => [r.time, decodeRows(r.average).map((v) => [...v])])"
    )
    time, averages = map(np.array, response)
    component, peak = np.unravel_index(np.abs(averages).argmax(), averages.shape)
    assert time[peak] == pytest.approx(0.3, abs=0.02)

    page.click(f"#component-{component} button")

    # Two of the 41 tones reach into the span that is marked bad.
    assert page.inner_text(".response figcaption").split() == ["tone39", "trials"]
    assert page.locator(".response canvas").is_visible()


def test_page_excluded_interval_is_listed_and_drawn(report, visit):
    page = visit(report)

    row = page.locator("#incidents tr", has_text="annotated").locator("td").all_inner_texts()
    assert row == ["annotated", "rest_raw.fif", "0:01:09.5", "0:01:12.5", "2024-05-01 09:31:09"]
    lefts = page.evaluate(
        "queryAll('.span', queryOne('#fit .plot')).map((i) => parseFloat(i.style.left))"
    )
    assert any(left == pytest.approx(100 * 69.5 / 90, abs=0.1) for left in lefts)


def test_page_double_click_under_filter_unchecks_one(report, visit, artifacts):
    page = visit(report)
    page.check("#only-ticked")
    assert page.locator(".component:visible").count() == len(artifacts)

    page.dblclick("#component-0 input")

    assert list_checked(page) == artifacts[1:]


def test_page_methods_follow_selection_and_glossary_exists(report, visit, artifacts):
    page = visit(report)
    page.uncheck("#component-0 input")

    methods = page.inner_text("#paragraph")
    assert "8 channels (90 s at 250 Hz)" in methods
    assert f"Of the 8 components, {len(artifacts) - 1} were removed" in methods
    assert "(Waheed et al., 2011)" in methods
    assert "Waheed, M." in methods
    assert {"MGΓD", "Not identifiable"} <= set(page.locator("#terms dt").all_inner_texts())


def test_page_is_legible_on_phone_narrow_window_and_print(report, visit):
    page = visit(report)
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator(".component .chart").count() == 4 * 8

    for media, width in (("screen", 360), ("screen", 900), ("print", 720)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 700})
        assert not has_overflow(page)
        assert page.evaluate(ILLEGIBLE) == []
    page.emulate_media(media="screen")
    page.set_viewport_size({"width": 360, "height": 700})
    page.click("#component-0 button")
    assert page.evaluate(ILLEGIBLE) == []


def test_page_focus_is_never_behind_the_bar(report, visit):
    page = visit(report)
    page.set_viewport_size({"width": 900, "height": 640})
    page.focus("#only-ticked")

    for _ in range(2 * 8):
        page.keyboard.press("Tab")
        assert page.evaluate(
            "document.activeElement.getBoundingClientRect().bottom"
            " < queryOne('#bar').getBoundingClientRect().top"
        )


def test_page_channel_names_stay_text(visit, tmp_path):
    signal = simulate_eeg(seconds=60, n_channels=4).raw.get_data()
    info = mne.create_info([*AWKWARD, "<b>flat</b>"], 250, "eeg")
    raw = mne.io.RawArray(np.vstack([signal, 0 * signal[0]]), info)
    streamica.convert(raw, tmp_path / "<i>.zarr")
    path = tmp_path / "<i>$(id)&.zarr"
    streamica.separate(tmp_path / "<i>.zarr", path)

    page = visit(streamica.write_report(path))
    page.click("#component-0 button")

    assert page.locator("main img, main script, dialog img, dialog script").count() == 0
    assert page.inner_text("h1") == "<i>.zarr"
    assert page.locator("#detail .weights > span").all_text_contents() == AWKWARD
    assert "<b>flat</b>" in page.inner_text("#fit")
    assert "<b>flat</b>" in page.inner_text(".repairs")
    assert shlex.split(page.inner_text("#clean"))[2] == str(path)
    assert not has_overflow(page)


@pytest.mark.parametrize("output", [None, "Ann's.zarr"])
def test_page_data_in_memory_gets_python_commands(output, visit, tmp_path, rng, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = rng.laplace(size=(2, 100))
    result = streamica.separate(data, output)
    page = visit(streamica.write_report(result, tmp_path / "page.html"))

    page.check("#component-1 input")

    names = {"streamica": streamica, "result": result, "data": data}
    assert eval(page.inner_text("#mark"), names).drop == (1,)
    assert eval(page.inner_text("#clean"), names).components == (1,)


@pytest.mark.parametrize("sources", [True, False])
def test_page_without_recording_uses_stored_sources(sources, visit, tmp_path, rng):
    signal = rng.laplace(size=(3, 20_000))
    signal[:, 5000:9000] = np.nan
    np.save(tmp_path / "in.npy", signal)
    streamica.separate(tmp_path / "in.npy", tmp_path / "lean.zarr", rate=100, sources=sources)
    (tmp_path / "in.npy").rename(tmp_path / "moved.npy")

    page = visit(streamica.write_report(tmp_path / "lean.zarr"))
    page.click("#component-2 button")

    assert "1 span, 40 s in all" in page.inner_text("#fit")
    assert page.locator("#detail .channel").count() == 3 * sources
    assert "--recording" in page.inner_text("#preview")
    visit(streamica.write_report(tmp_path / "lean.zarr", recording=tmp_path / "moved.npy"))
    assert "as they were recorded" in page.inner_text("#preview")
    assert str(tmp_path / "moved.npy") in shlex.split(page.inner_text("#clean"))


def test_index_sorts_and_links_to_reports_and_back(result, visit, tmp_path):
    item = Item("Ann's study/rest", ("rest_raw.fif",))
    streamica.write_report(result, index=get_relative_index_path(item))
    entry = create_entry(item, "separated", Result.open(result), ["eog"], ["cleaned/é #1.fif"])
    others = [
        replace(entry, item=Item(f"{n}.edf", ("a",)), share=n / 1e4, bad_channels=("T7",) * (n % 2))
        for n in range(250)
    ]
    failed = Entry(Item("<b>.edf", ("a",)), "failed", ("</script> is cut short.",))
    for name, content in index.render_index_files("study", [*others, entry, failed]).items():
        (tmp_path / name).write_bytes(content)

    page = visit(tmp_path / "index.html")
    assert "1 needs a look" in page.inner_text(".lead")
    assert "</script> is cut short." in page.locator("tbody tr").first.inner_text()
    page.click("#more")
    assert page.locator("tbody tr").count() == 252
    page.fill("#search", "t7")
    assert page.locator("tbody tr").count() == 125
    page.fill("#search", "")
    page.get_by_role("button", name="Variance").click()
    assert page.locator("td.name").all_inner_texts()[:2] == [item.name, "249.edf"]
    first = page.locator("tbody tr").first
    assert first.locator("canvas").count() == len(entry.maps) > 1
    assert first.get_by_text("cleaned").get_attribute("href") == "cleaned/%C3%A9%20%231.fif"
    page.set_viewport_size({"width": 360, "height": 700})
    assert not has_overflow(page)

    streamica.write_report(result)
    first.get_by_text(item.name).click()
    page.get_by_text("All recordings").click()
    assert page.inner_text("h1") == "study"
    with (tmp_path / "recordings.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    opened = Result.open(result)
    eyes = opened["explained_variance"][opened["label"] == "eog"].sum()
    assert len(rows) == 251
    assert float(rows[-1]["removed_variance"]) == pytest.approx(eyes, abs=1e-4)
