"""The guides' commands and code, run as they are printed."""

import glob
import re
import shlex
import shutil
from pathlib import Path

import mne
import numpy as np
import pytest
from scipy.signal import find_peaks
from typer.testing import CliRunner

from streamica.cli.app import app
from streamica.simulate import simulate_eeg

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PREFECT_API_URL", raising=False)


def run_command(line):
    arguments = [
        actual for word in shlex.split(line) for actual in sorted(glob.glob(word)) or [word]
    ]
    done = CliRunner().invoke(app, arguments[1:], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def run_guide(guide):
    """Return the variables that the guide's Python leaves."""
    variables = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (DOCS / guide).read_text(), re.DOTALL):
        if language == "python":
            exec(code, variables)
        else:
            for line in code.splitlines():
                run_command(line)
    return variables


def test_eeg_guide_runs_as_printed():
    Path("runs").mkdir()
    raw = simulate_eeg(seconds=120, rate=160, n_channels=8, artifacts=["eog"]).raw
    for number in range(12):
        one = raw.copy().crop(10 * number, 10 * number + 10, include_tmax=False)
        one.export(f"runs/S001R{number + 3:02}.edf", verbose="error")

    in_mne = run_guide("eeg.md")

    def compute_frontal_amplitude(directory):
        files = sorted(Path(directory).iterdir())
        assert len(files) == 12
        signal = np.hstack([mne.io.read_raw(file).get_data("Fp1") for file in files])
        return mne.filter.filter_data(signal, 160, 2, 10).std()

    assert max(
        compute_frontal_amplitude("cleaned"), compute_frontal_amplitude("unreviewed")
    ) < 0.3 * compute_frontal_amplitude("runs")
    assert in_mne["ica"].exclude == [0]
    assert "Component 7" in Path("subject.html").read_text()
    assert run_command("streamica mark subject.zarr") == "Marked: drop 0; keep none\n"


def test_foetal_ecg_guide_runs_as_printed(recordings):
    shutil.copy(recordings / "fetal_ecg" / "a01.csv", ".")
    marked_beats = np.loadtxt(recordings / "fetal_ecg" / "a01.fqrs.txt")

    run_guide("fetal-ecg.md")

    foetus = np.nan_to_num(np.genfromtxt("foetus.csv", delimiter=",", skip_header=1)[:, -1])
    beats = find_peaks(np.abs(foetus), distance=300)[0]
    assert np.mean(np.abs(beats[:, None] - marked_beats).min(axis=0) <= 50) > 0.9
