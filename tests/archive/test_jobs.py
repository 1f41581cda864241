"""What a run does with each recording, and what its index then says. No Prefect."""

import shutil
from collections import Counter

import numpy as np
import pytest

import streamica
from streamica.archive.discovery import STATE_FILE
from streamica.archive.eta import EtaEstimator
from streamica.archive.items import Item
from streamica.archive.jobs import Job, run_job_in_subprocess
from streamica.archive.planner import MIN_PARALLEL_BYTES, Archive
from streamica_storage.errors import UnreadableRecordingError
from streamica_storage.results.result import Result, verify_result


@pytest.fixture
def run(tmp_path):
    """Runs the archive `in` to `out`, and gives its entries. `cancelled` does no job."""

    def archive(drop=(), *, by="file", overwrite=False, cancelled=False, **source):
        options = streamica.Options(**source)
        planner = Archive(tmp_path / "in", tmp_path / "out", options, drop, overwrite=overwrite)
        for job in list(planner.plan_jobs(by)):
            if isinstance(job, Job) and not cancelled:
                planner.record_outcome(job, run_job_in_subprocess(planner.request, 1, job))
        planner.write_index()
        return planner.entries

    return archive


def get_states(entries):
    return {name: entry.state for name, entry in entries.items()}


def test_archive_rerun_processes_only_changed_recordings(tmp_path, write_old_file, run):
    inbox = tmp_path / "in"
    out = tmp_path / "out"
    write_old_file(inbox / "a.npy")
    write_old_file(inbox / "sub 2 é/b.npy")
    first = run()
    assert set(get_states(first).values()) == {"separated"}

    write_old_file(inbox / "a.npy", seed=1)
    write_old_file(inbox / "new.npy").touch()
    again = run()
    assert get_states(again) == {
        "a.npy": "separated",
        "new.npy": "arriving",
        "sub 2 é/b.npy": "up to date",
    }
    assert vars(again["sub 2 é/b.npy"]) == vars(first["sub 2 é/b.npy"]) | {"state": "up to date"}
    assert "sub%202%20%C3%A9/b.npy.html" in (out / "index.html").read_text()
    assert "../index.html" in (out / "sub 2 é/b.npy.html").read_text()

    (inbox / "new.npy").unlink()
    shutil.rmtree(inbox / "sub 2 é")
    (out / STATE_FILE).write_text("{half a file")
    assert get_states(run()) == {"a.npy": "updated"}
    (out / "a.npy.html").unlink()
    assert get_states(run()) == {"a.npy": "updated"}
    shutil.rmtree(out / "a.npy.zarr")
    assert get_states(run()) == {"a.npy": "separated"}
    assert get_states(run(fun="logcosh")) == {"a.npy": "separated"}


def test_archive_corrupted_file_keeps_old_result_and_link(tmp_path, write_old_file, run):
    write_old_file(tmp_path / "in/a.npy")
    before = run()["a.npy"]
    write_old_file(tmp_path / "in/a.npy", b"junk")

    after = run()["a.npy"]

    assert (after.state, after.summary) == ("failed", before.summary)
    assert "a.npy cannot be read" in after.notes[0]
    assert Result.open(tmp_path / "out/a.npy.zarr").fit_id == before.fit


def test_archive_drop_marked_cleans_only_after_current_review(tmp_path, write_old_file, run):
    for number in (1, 2):
        write_old_file(tmp_path / f"in/day/run{number}.npy")

    def entry():
        return run(["marked"], by="folder")["day/joined"]

    assert not entry().cleaned
    assert not (tmp_path / "out/cleaned").exists()
    streamica.mark(tmp_path / "out/day/joined.zarr", drop=[0])
    assert entry().files == ("cleaned/day/run1_joined.zarr", "cleaned/day/run2_joined.zarr")
    assert entry().state == "up to date"

    write_old_file(tmp_path / "in/day/run2.npy", seed=1)
    redone = entry()
    assert (redone.state, redone.cleaned) == ("separated", False)
    assert "may be out of date" in redone.notes[0]
    assert "earlier fit" in redone.notes[-1]


@pytest.mark.parametrize("run_item", ["reviewed", "cleaned", "cleaned, and the ledger lost"])
def test_archive_default_run_keeps_reviewed_custom_fit(tmp_path, write_old_file, run, run_item):
    write_old_file(tmp_path / "in/a.npy")
    custom = run(["eog"] * ("cleaned" in run_item), fun="logcosh")["a.npy"]
    if run_item == "reviewed":
        streamica.mark(tmp_path / "out/a.npy.zarr", drop=[0])
    if "lost" in run_item:
        (tmp_path / "out" / STATE_FILE).unlink()

    for nightly in (run()["a.npy"], run()["a.npy"]):
        assert (nightly.state, nightly.fit) == ("kept", custom.fit)
        assert "fun=logcosh" in nightly.notes[0]
        assert nightly.files == custom.files

    forced = run(overwrite=True)["a.npy"]
    assert forced.state == "separated"
    assert forced.fit != custom.fit


def test_archive_cleaned_files_are_updated_with_a_warning(tmp_path, write_old_file, run):
    write_old_file(tmp_path / "in/a.npy")
    (file,) = run(["eog"])["a.npy"].files
    cleaned = tmp_path / "out" / file / "zarr.json"
    written = cleaned.stat().st_mtime_ns

    assert run()["a.npy"].files == (file,)
    assert cleaned.stat().st_mtime_ns == written

    write_old_file(tmp_path / "in/a.npy", seed=1)
    assert "replaced by those of the new fit" in run()["a.npy"].notes[0]
    assert cleaned.stat().st_mtime_ns > written
    assert "made with --drop eog" in run(["ecg"])["a.npy"].notes[0]


def test_archive_cancelled_run_indexes_existing_results(tmp_path, write_old_file, run):
    write_old_file(tmp_path / "in/a.npy")
    before = run()["a.npy"]

    after = run(fun="logcosh", cancelled=True)["a.npy"]

    assert vars(after) == vars(before) | {"state": "queued"}
    assert "a.npy.html" in (tmp_path / "out/index.html").read_text()


def test_archive_empty_input_fails_and_keeps_index(tmp_path, write_old_file, run):
    recording = write_old_file(tmp_path / "in/a.npy", b"junk")
    run()
    index = (tmp_path / "out/index.html").read_bytes()
    recording.unlink()

    with pytest.raises(UnreadableRecordingError, match="holds no recordings"):
        run()

    assert (tmp_path / "out/index.html").read_bytes() == index


def test_eta_after_a_tenth_is_within_factor_of_two(rng):
    """A broken file ends at once, the first jobs compile, and long recordings come last."""
    sizes = [8, *rng.lognormal(15, 1, 200), 2 * MIN_PARALLEL_BYTES, 3 * MIN_PARALLEL_BYTES]
    jobs = [
        Job(Item(str(n), ()), int(size), "", None, size > MIN_PARALLEL_BYTES)
        for n, size in enumerate(sizes)
    ]
    seconds = [rng.uniform(0.5, 1.5) * (0.5 + size / 5e7) for size in sizes]
    eta = EtaEstimator(jobs)

    for n, job in enumerate(jobs[:-1]):
        eta.record_job(job, seconds[n] if n > 2 else None)
        if n >= len(jobs) / 10:
            assert 0.5 < eta.estimate_seconds_left() / sum(seconds[n + 1 :]) < 2
        elif n <= 2:
            assert eta.estimate_seconds_left() is None


@pytest.mark.parametrize("name", ["a.npy", "a.zarr", "a.edf", "a.wav", "a.csv"])
def test_archive_small_s3_recording_is_fetched_and_stored_once(
    s3, bucket, tmp_path, write_old_file, monkeypatch, name
):
    source = tmp_path / name
    if (samples := write_old_file(tmp_path / "a.npy")) != source:
        streamica.convert(samples, source, rate=100)
    s3.put(str(source), f"{bucket}/in/{name}", recursive=True)
    monkeypatch.setattr("streamica.archive.planner.MIN_FILE_AGE_SECONDS", 0)
    archive = Archive(f"{bucket}/in", f"{bucket}/in/out", streamica.Options())
    (job,) = archive.plan_jobs("file")
    calls = []
    call = type(s3)._call_s3

    def count_request(self, method, *arguments, **keywords):
        calls.append((method, keywords.get("Key", "")))
        return call(self, method, *arguments, **keywords)

    monkeypatch.setattr(type(s3), "_call_s3", count_request)
    done = run_job_in_subprocess(archive.request, 1, job)
    archive.record_outcome(job, done)
    archive.write_index()

    assert done.state == "separated", done.warnings
    fetched = [key for method, key in calls if method == "get_object" and "/out/" not in key]
    stored = [key for method, key in calls if method == "put_object" and ".draft/" not in key]
    assert fetched
    assert max(Counter(fetched + stored).values()) == 1
    assert "copy_object" not in dict(calls)
    result = f"{bucket}/in/out/{job.item.result}"
    assert verify_result(result) == []
    np.testing.assert_allclose(
        Result.open(result)["sources"], streamica.separate(source).sources, atol=1e-5
    )
    assert [entry.state for entry in archive.plan_jobs("file")] == ["up to date"]
    streamica.mark(result, drop=[0])
    assert [type(actual) for actual in archive.plan_jobs("file")] == [Job]
