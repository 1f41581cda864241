"""Compile the kernels by using them, so that no container of an image has to.

They suit the kind of processor that this runs on. Any other kind compiles its own, once.
"""

import tempfile

import streamica
from streamica.simulate import simulate_eeg

recording = simulate_eeg(seconds=120, n_channels=16).raw
for block in ("all", "10s"):
    result = streamica.separate(recording, block=block)
    with tempfile.TemporaryDirectory() as folder:
        streamica.write_report(result, f"{folder}/report.html")
        streamica.clean(result, f"{folder}/clean.edf", drop=["artifacts"], recording=recording)
