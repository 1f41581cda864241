"""Reference outputs of real recordings, which show whether a change alters any number.

    python -m benchmarks.reference save before.json      # on the earlier commit
    python -m benchmarks.reference compare before.json   # on the later one

The recordings are those of the tests, in STREAMICA_RECORDINGS. Hashes are comparable only on one
machine, with the same libraries.
"""

import argparse
import contextlib
import hashlib
import json
import logging
import lzma
import os
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr

import streamica
from streamica.simulate import simulate_eeg

Hashes = Iterator[tuple[str, str]]

SEPARATED_FILES = (
    "eeg/S001R03.edf",
    "cohort/S020R04.edf.xz",
    "cohort/S011R03.edf.xz",
    "fetal_ecg/foetal_ecg.dat",
    "formats/s0010_re.hea",
)
CLEANED_SUFFIXES = (".zarr", "_raw.fif", ".edf", ".bdf", ".vhdr", ".set", ".wav", ".csv")
# These hold paths, dates or English text.
VOLATILE_NAMES = {"name", "inputs", "versions", "warnings", "file_location", "label_evidence"}
VOLATILE_NAMES |= {"history", "stamp", "run", "applied"}


def hash_values(values: object) -> str:
    array = np.asarray(values)
    content = array.tobytes() if array.dtype.kind in "biuf" else repr(array.tolist()).encode()
    return hashlib.sha256(content).hexdigest()[:16]


def hash_dataset(name: str, dataset: xr.Dataset) -> Hashes:
    attributes = dataset.attrs | dataset.attrs.get("streamica", {})
    attributes.pop("streamica", None)
    for key, value in [*dataset.variables.items(), *attributes.items()]:
        if key not in VOLATILE_NAMES:
            yield f"{name}/{key}", hash_values(value)


def hash_recording(name: str, path: Path | str) -> Hashes:
    try:
        streamica.convert(path, "converted.zarr", overwrite=True)
    except streamica.StorageError:
        yield name, "refused"
        return
    yield from hash_dataset(name, xr.open_zarr("converted.zarr", consolidated=False))


def hash_commands(name: str, recording: object, suffixes: tuple[str, ...]) -> Hashes:
    result = streamica.separate(recording, f"{name}.zarr")
    yield from hash_dataset(name, result)
    requests = {f"artifacts{suffix}": {"drop": "artifacts"} for suffix in suffixes}
    requests["numbers.zarr"] = {"drop": ["muscle", 0, 2]}
    requests["keep.zarr"] = {"keep": [1, 2]}
    requests["full_band.zarr"] = {"drop": [0], "full_band": True}
    for output, request in requests.items():
        streamica.clean(result, f"{name}-{output}", **request)
        yield from hash_recording(f"{name}/{output}", f"{name}-{output}")
    streamica.export(result, f"{name}-sources.zarr")
    yield from hash_recording(f"{name}/export", f"{name}-sources.zarr")
    yield from hash_dataset(f"{name}/label", streamica.label(result))
    yield f"{name}/components", hash_values(streamica.components(result).select_dtypes("number"))
    streamica.write_report(result)


def hash_real_recordings(directory: Path) -> Hashes:
    for index, relative_path in enumerate(SEPARATED_FILES):
        path = directory / relative_path
        if path.suffix == ".xz":
            Path(path.stem).write_bytes(lzma.decompress(path.read_bytes()))
            path = Path(path.stem)
        yield from hash_commands(path.stem, path, (".zarr",) if index else CLEANED_SUFFIXES)
    runs = [directory / f"eeg/S001R0{run}.edf" for run in (4, 5)]
    yield from hash_dataset("joined", streamica.separate(runs, n_components=20, lowpass=40))
    for adapt in (False, True):
        yield from hash_dataset(
            f"apply-{adapt}", streamica.apply("S001R03.zarr", runs[0], adapt=adapt)
        )
    for path in sorted((directory / "formats").iterdir()):
        yield from hash_recording(f"formats/{path.name}", path)


def hash_simulations() -> Hashes:
    """Cover what the real recordings lack: drift, a change point, gaps and a growing store."""
    raw = simulate_eeg(seconds=400, n_channels=19).raw
    yield from hash_commands("simulated", raw, (".zarr",))
    rng = np.random.default_rng(0)
    sources = rng.laplace(size=(6, 240_000))
    first, second, drift = rng.normal(size=(3, 6, 6))
    samples = first @ sources + 0.3 * np.linspace(0, 1, sources.shape[1]) * (drift @ sources)
    samples[:, 150_000:] = second @ sources[:, 150_000:]
    samples[:, 30_000:31_000] = np.nan
    samples[2, 60_000:68_000] = 0
    samples[:, 90_000:90_020] *= 1e4
    for block in (1000, "auto"):
        yield from hash_dataset(f"changes-{block}", streamica.separate(samples, block=block))
    streamica.convert(samples[:, 120_000:180_000], "growing.zarr", rate=100)
    stop = threading.Event()

    def stop_at_end(published: int, available: int) -> None:
        if published >= 50_000:
            stop.set()

    streamica.follow("growing.zarr", "followed.zarr", until=stop, report=stop_at_end, poll=0.01)
    yield from hash_dataset("followed", streamica.open("followed.zarr"))


def hash_estimator() -> Hashes:
    rng = np.random.default_rng(0)
    sparse = rng.laplace(size=(40_000, 5)) * (rng.random((40_000, 5)) < 0.01) * 30
    inputs = {
        "eeg": simulate_eeg(seconds=100, n_channels=40).raw.get_data().T,
        "sparse": (sparse + rng.normal(size=sparse.shape)) @ rng.normal(size=(5, 5)),
    }
    settings = [{}, {"refine": False}, {"fun": "logcosh"}, {"algorithm": "deflation"}]
    settings.append({"algorithm": "gradient", "fun": "exp", "n_components": 4})
    for name, samples in inputs.items():
        for options in settings:
            ica = streamica.FastICA(random_state=0, **options).fit(samples)
            yield f"{name}/{options}", hash_values([*ica.components_.T, ica.interference_db_])
        ica = streamica.FastICA(random_state=0)
        for block in np.array_split(samples, 6):
            ica.partial_fit(block)
        yield f"{name}/partial_fit", hash_values([*ica.components_.T, ica.interference_db_])
    values = rng.gamma(2, size=3000)
    for method in ("nelder-mead", "em"):
        yield f"mggd/{method}", hash_values(streamica.MGGD.fit(values, 2, method).terms)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["save", "compare"])
    parser.add_argument("path", type=Path)
    arguments = parser.parse_args()
    recordings = Path(os.environ["STREAMICA_RECORDINGS"]).resolve()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        hashes = dict([*hash_real_recordings(recordings), *hash_simulations(), *hash_estimator()])
    if arguments.action == "save":
        arguments.path.write_text(json.dumps(hashes, indent=1))
        return
    expected = json.loads(arguments.path.read_text())
    changed = sorted(key for key in expected | hashes if expected.get(key) != hashes.get(key))
    print(*changed, f"{len(changed)} of {len(expected)} outputs differ.", sep="\n")
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
