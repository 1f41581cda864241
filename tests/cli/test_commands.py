"""The ``streamica`` command."""

import json
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from mixtures import draw_mixing, draw_sources, save_zarr_recording
from streamica.cli.app import app
from streamica_storage.errors import UnwritableOutputError


def invoke_command(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return done.exit_code, done.stdout


def run_python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)


@pytest.fixture
def recording(rng, tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", "")
    signal = np.vstack([draw_mixing(rng, 4) @ draw_sources(rng, 4, 20_000), np.zeros(20_000)])
    return save_zarr_recording(
        signal, tmp_path / "in.zarr", names=["a", "b", "c", "d", "[red]\x1b[2J"]
    )


def test_separate_command_prints_summary_and_is_idempotent(recording, tmp_path):
    arguments = "separate", recording, tmp_path / "out.zarr", "--block", "20s", "--exclude", "a,b"

    first = invoke_command(*arguments)[1]
    again = invoke_command(*arguments)[1]

    assert "4 of 20 s, converged" in first
    assert r"excluded: a, b; flat: [red]\x1b[2J" in first
    assert "complete already" in again


def test_info_command_describes_result_and_verifies(recording, tmp_path):
    output = tmp_path / "out.zarr"
    invoke_command("separate", recording, output)
    attributes = json.loads(invoke_command("info", output, "--json")[1])
    assert (attributes["complete"], len(attributes["components"])) == (True, 4)
    assert invoke_command("info", output, "--verify")[0] == 0

    next(path for path in (output / "sources").rglob("*0") if path.is_file()).write_bytes(b"rot")

    code, message = invoke_command("info", output, "--verify")
    assert (code, "fails its checksum" in message) == (1, True)


def test_separate_command_can_clean_and_apply_reuses_result(recording, tmp_path):
    output = tmp_path / "out.zarr"
    cleaned = tmp_path / "clean.zarr"

    invoke_command("separate", recording, output, "--drop", "0", "--cleaned", cleaned)

    assert (
        "with the matrix held"
        in invoke_command("apply", output, recording, tmp_path / "next.zarr")[1]
    )
    assert (cleaned / "signal").is_dir()


def test_separate_command_cleans_once_and_replaces_nothing_else(recording, tmp_path):
    cleaned = tmp_path / "clean_raw.fif"
    arguments = "separate", recording, tmp_path / "out.zarr", "--cleaned", cleaned, "--drop"
    invoke_command(*arguments, "0")
    written = cleaned.stat().st_mtime_ns

    assert invoke_command(*arguments, "0")[0] == 0
    with pytest.raises(UnwritableOutputError, match="exists"):
        invoke_command(*arguments, "1")
    with pytest.raises(UnwritableOutputError, match="exists"):
        invoke_command(
            "separate", recording, tmp_path / "new.zarr", "--cleaned", cleaned, "--drop", "0"
        )
    assert cleaned.stat().st_mtime_ns == written
    assert not (tmp_path / "new.zarr").exists()


@pytest.mark.parametrize("content", [None, b"", b"0       not an EDF"])
def test_command_bad_input_prints_one_line_and_writes_nothing(tmp_path, content):
    bad = tmp_path / "[bold]night.edf"
    if content is not None:
        bad.write_bytes(content)

    done = run_python("-m", "streamica", "separate", bad, tmp_path / "out.zarr")

    assert done.returncode == 1
    assert [str(bad) in line for line in done.stderr.splitlines()] == [True]
    assert not list(tmp_path.glob("out*"))


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"numpy", "dask", "prefect"}),
        (
            ["separate", "in.zarr", "out.zarr"],
            {"distributed", "mne", "pandas", "prefect", "xarray"},
        ),
    ],
)
def test_command_imports_only_what_it_needs(recording, monkeypatch, arguments, unwanted):
    monkeypatch.chdir(recording.parent)

    done = run_python("-X", "importtime", "-m", "streamica", *arguments)

    assert done.returncode == 0
    assert not unwanted & {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
