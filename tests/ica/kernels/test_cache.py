"""The on-disk cache of compiled kernels."""

import os
import subprocess
import sys
from pathlib import Path

from streamica.ica.kernels import cache

PROGRAM = """
from streamica.ica.kernels.compiled import compile_kernel

@compile_kernel
def twice(x):
    return 2 * x

print(flush=True)
input()
print(twice(2), len(twice.stats.cache_hits))
"""


def test_cache_key_covers_sources_of_all_imports():
    grid = (cache._PACKAGE_DIRECTORY / "ica" / "kernels" / "score_grid.py").read_bytes()

    assert grid in cache._collect_sources("streamica.ica.solver.initialization")
    assert grid not in cache._collect_sources("streamica.ica.geometry")


def test_cache_without_writable_directory_is_disabled(tmp_path, monkeypatch):
    (blocked := tmp_path / "a file").touch()
    monkeypatch.setattr(cache, "_PACKAGE_DIRECTORY", blocked)
    monkeypatch.setattr(cache.numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(blocked))

    with cache.use_cache_directory("streamica.elsewhere") as possible:
        assert not possible


def test_cache_concurrent_processes_compile_once(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    both = [subprocess.Popen([sys.executable, program], env=environment, **pipes) for _ in "ab"]
    for process in both:
        process.stdout.readline()
    for process in both:
        print(file=process.stdin, flush=True)

    assert {process.communicate()[0] for process in both} == {"4 0\n", "4 1\n"}


def test_cache_of_read_only_install_is_reused(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_PACKAGE_DIRECTORY", tmp_path / "streamica")
    monkeypatch.setattr(cache.numba.config, "CACHE_DIR", "")
    built = Path(
        cache._find_cache_directory.__wrapped__("streamica.elsewhere"), "kernels", "sweep.nbi"
    )
    built.parent.mkdir()
    built.write_text("compiled")
    monkeypatch.setattr(cache.numba.config, "CACHE_DIR", str(tmp_path / "writable"))
    monkeypatch.setattr(os, "access", lambda *_: False)  # Root may write anywhere.

    directory = Path(cache._find_cache_directory.__wrapped__("streamica.elsewhere"))

    assert directory.is_relative_to(tmp_path / "writable")
    assert (directory / "kernels/sweep.nbi").read_text() == "compiled"
