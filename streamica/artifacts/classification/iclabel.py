"""Classification by ICLabel (Pion-Tonachini et al. 2019), through mne-icalabel."""

import warnings
from dataclasses import replace

import mne
import numpy as np

from streamica.artifacts.mne_ica import create_mne_ica
from streamica.decomposition.projection import Decomposition
from streamica.decomposition.window_sampling import SourceWindows
from streamica.errors import InvalidOptionError
from streamica.ica.arrays import Floats
from streamica_storage.results.arrays import MemoryArray
from streamica_storage.results.result import Result

# In the network's order. Its last class, "other", is the empty label.
CLASSES = ("brain", "muscle", "eog", "ecg", "line", "channel", "")
MIN_SAMPLING_RATE_HZ = 100.0
MIN_SIGNAL_SECONDS = 6.0


def label_components(decomposition: Decomposition, sample: SourceWindows) -> dict[str, np.ndarray]:
    """Return the likeliest class of each component and all probabilities, by their stored names."""
    _validate_input(decomposition.result, sample)
    scores = _compute_probabilities(decomposition.result, sample)
    labels = np.array(CLASSES)[scores.argmax(1)]
    evidence = [f"ICLabel gives this {best:.0%}" for best in scores.max(1)]
    return {
        "label": labels,
        "label_evidence": np.where(labels == "", "", evidence),
        "label_name": np.array(CLASSES[:-1]),
        "label_score": scores[:, :-1],
    }


def _compute_probabilities(result: Result, sample: SourceWindows) -> Floats:
    try:
        import onnxruntime  # noqa: F401
        from mne_icalabel.iclabel import iclabel_label_components
    except ImportError as error:
        raise InvalidOptionError(
            f"ICLabel needs {error.name}, which is not installed. "
            "Install it with: pip install 'streamica[iclabel]'"
        ) from error
    # The network was trained on the average reference. A residue of the mean preserves the rank.
    topographies = result.mean_mixing - 0.999 * result.mean_mixing.mean(0)
    matrices = {
        "mean_mixing": MemoryArray(topographies),
        "mean_unmixing": MemoryArray(np.linalg.pinv(topographies)),
    }
    ica = create_mne_ica(replace(result, arrays={**result.arrays, **matrices}), block=None)
    volts = 1e-6 if np.median(result.channel_scale) > 0.1 else 1.0  # Else they are µV.
    signal = volts * topographies @ sample.sources.reshape(len(sample.sources), -1)
    with warnings.catch_warnings(), mne.use_log_level("error"):
        # It warns of any filter, reference or fit that it did not see MNE make.
        warnings.simplefilter("ignore", RuntimeWarning)
        raw = mne.io.RawArray(signal, ica.info)
        return np.asarray(iclabel_label_components(raw, ica, inplace=False, backend="onnx"))


def _validate_input(result: Result, sample: SourceWindows) -> None:
    sampling_rate = result.sampling_rate or 0
    has_position = np.isfinite(result.channel_position).all(1)
    unsupported = result.channel[(result.channel_type != "eeg") | ~has_position].tolist()
    subject = f"ICLabel cannot label {result.metadata.name}"
    if unsupported:
        raise InvalidOptionError(
            f"{subject}: it needs EEG electrodes with positions, "
            f"unlike {', '.join(unsupported[:6])}. "
            "Separate again with --montage or --exclude, or label without --by."
        )
    if (
        sampling_rate < MIN_SAMPLING_RATE_HZ
        or sample.sources[0].size < MIN_SIGNAL_SECONDS * sampling_rate
    ):
        raise InvalidOptionError(
            f"{subject}: it needs {MIN_SIGNAL_SECONDS:g} s of signal at "
            f"{MIN_SAMPLING_RATE_HZ:g} Hz or more. "
            "Label without --by."
        )
