"""Conversion of a result to MNE's ICA object, which has one unmixing matrix for the whole
recording.
"""

from typing import Any

import mne
import numpy as np

from streamica.artifacts.labels import LABELS
from streamica.errors import InvalidOptionError
from streamica_storage.recording import Samples
from streamica_storage.recording.channel_types import get_electrode_name
from streamica_storage.results.marks import read_marks
from streamica_storage.results.result import Result

_MAX_COMPARED_BLOCKS = 64
_MAX_RELATIVE_ERROR = 0.05


def create_mne_ica(result: Result, *, block: int | None, info: Any = None) -> Any:
    """MNE factors the unmixing matrix into channel scales, a PCA rotation and a square matrix."""
    unmixing, mixing, offset = get_matrices(result, block)
    info, order = _pick_info(result, _create_info(result) if info is None else info)
    if result.metadata.highpass:
        # The high-pass filter removed it, as it will in MNE.
        offset = 0 * offset
    scale = result.channel_scale[order]
    n_components = len(unmixing)
    principal_axes, singular_values, _ = np.linalg.svd(mixing[order] / scale[:, None])

    ica = mne.preprocessing.ICA(
        n_components=n_components if n_components > 1 else None, verbose="error"
    )
    ica.info = info
    ica.ch_names = info.ch_names
    ica.current_fit = "raw"
    ica.reject_ = None
    ica.n_components_ = n_components
    ica.n_iter_ = int(result.n_iter.max())
    ica.n_samples_ = int(result.block_usable[slice(None) if block is None else block].sum())
    ica.pre_whitener_ = scale[:, None]
    ica.pca_mean_ = offset[order] / scale
    ica.pca_components_ = principal_axes.T
    ica.pca_explained_variance_ = np.pad(singular_values**2, (0, len(order) - n_components))
    ica.unmixing_matrix_ = (unmixing[:, order] * scale) @ principal_axes[:, :n_components]
    ica.mixing_matrix_ = np.linalg.pinv(ica.unmixing_matrix_)
    ica._update_ica_names()

    present_labels = [label for label in LABELS if label in result.label]
    ica.labels_ = {
        label: np.flatnonzero(result.label == label).tolist() for label in present_labels
    }
    marks = read_marks(result)
    ica.exclude = [] if marks.stale else list(marks.drop)
    return ica


def list_export_warnings(result: Result, *, block: int | None) -> list[str]:
    """List what MNE's object cannot represent of the result."""
    warnings = []
    if read_marks(result).stale:
        warnings.append(
            f"The marks of {result.store} are from an earlier fit, and are not excluded."
        )
    if (
        block is None
        and (differences := compute_static_matrix_error(result)).max() >= _MAX_RELATIVE_ERROR
    ):
        warnings.append(
            f"The mixing of {result.metadata.name} changes with time. "
            "With one matrix, components "
            f"differ from the tracked ones by about {np.median(differences):.0%} of their "
            f"amplitude (component {differences.argmax()}: {differences.max():.0%}). "
            "Choose a block, or use `clean`, which follows the change."
        )
    return warnings


def compute_static_matrix_error(result: Result) -> Samples:
    """Return each component's RMS error under the mean matrix W: the row norms of W·A_block − I."""
    blocks = np.unique(np.linspace(0, result.sizes["block"] - 1, _MAX_COMPARED_BLOCKS).astype(int))
    unmixing = result.mean_unmixing
    interference = (
        unmixing @ result.read("mixing", block) - np.eye(len(unmixing)) for block in blocks.tolist()
    )
    return np.asarray(
        np.sqrt(np.mean([(matrix**2).sum(axis=1) for matrix in interference], axis=0))
    )


def get_matrices(result: Result, block: int | None) -> tuple[Samples, Samples, Samples]:
    """Return the unmixing matrix, mixing matrix and offsets of a block, or their means."""
    if block is None:
        lengths = result.file_stop - result.file_start
        offset = np.average(result.offset, axis=0, weights=lengths)
        return result.mean_unmixing, result.mean_mixing, offset
    if not 0 <= block < (n_blocks := result.sizes["block"]):
        raise InvalidOptionError(
            f"There is no block {block} in {result.store}. Choose from 0 to {n_blocks - 1}."
        )
    centre = (result.block_start[block] + result.block_stop[block]) // 2
    offset = result.offset[np.searchsorted(result.file_stop, centre, side="right")]
    return result.read("unmixing", block), result.read("mixing", block), offset


def _create_info(result: Result) -> Any:
    names = result.channel.tolist()
    known_types = mne.io.get_channel_type_constants()
    channel_types = [
        channel_type if channel_type in known_types else "misc"
        for channel_type in result.channel_type.tolist()
    ]
    info = mne.create_info(names, result.sampling_rate or 1.0, channel_types, verbose="error")
    positions = {
        name: position
        for name, channel_type, position in zip(
            names, channel_types, result.channel_position, strict=True
        )
        if channel_type == "eeg" and np.isfinite(position).all()
    }
    for channel, position in zip(info["chs"], result.channel_position, strict=True):
        channel["loc"][:3] = position
    for channel, coil in zip(info["chs"], _get_coil_types(result), strict=True):
        channel["coil_type"] = coil or channel["coil_type"]
    if positions:
        montage = mne.channels.make_dig_montage(positions, coord_frame="head")
        info.set_montage(montage, on_missing="ignore", verbose="error")
    with info._unlock():
        info["highpass"] = float(result.metadata.highpass)
        info["lowpass"] = float(result.metadata.lowpass or info["lowpass"])
    return info


def _get_coil_types(result: Result) -> list[int]:
    stored = "channel_coil" in result
    return list(result.channel_coil.tolist()) if stored else [0] * result.sizes["channel"]


def _pick_info(result: Result, info: Any) -> tuple[Any, list[int]]:
    """Return the info of the result's channels, and the result's index of each in MNE's order."""
    names = result.channel.tolist()
    channel_indices = [_find_channel_index(name, info.ch_names) for name in names]
    if missing := [
        missing_name
        for missing_name, index in zip(names, channel_indices, strict=True)
        if index < 0 or channel_indices.count(index) > 1
    ]:
        raise InvalidOptionError(
            f"The info lacks {', '.join(missing[:8])}, which {result.store} was fitted on. "
            "Pass the info of that recording, before any channel is dropped or renamed."
        )
    info = mne.pick_info(info, sorted(channel_indices), verbose="error")
    # The fit saw the samples as they are stored, so MNE must not project them first.
    with info._unlock():
        info["projs"] = []
    return info, np.argsort(channel_indices).tolist()


def _find_channel_index(name: str, names: list[str]) -> int:
    """Find a channel by its name, or as the only one of its electrode: ``FC5`` for ``Fc5.``."""
    if name in names:
        return names.index(name)
    matches = [
        index
        for index, candidate in enumerate(names)
        if get_electrode_name(candidate) == get_electrode_name(name)
    ]
    return matches[0] if len(matches) == 1 else -1
