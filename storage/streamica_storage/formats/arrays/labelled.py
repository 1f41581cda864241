"""Finding the recording among the named arrays of Zarr, HDF5, NWB and xarray."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamica_storage.formats.arrays.matrix import Calibration, MatrixReader
from streamica_storage.formats.arrays.times import ArrayTiming
from streamica_storage.formats.arrays.tree import Group, Node, Tree, decode_text, parse_number
from streamica_storage.formats.reading import MAX_CHANNELS, InvalidInputError, require_orientation
from streamica_storage.recording import Channel, Recording, SourceFile
from streamica_storage.recording.channel_types import infer_channel_types

_TIME_AXES = {"time", "times", "t", "sample", "samples", "frame", "frames", "timestamp"}
_CHANNEL_AXES = {"channel", "channels", "ch", "chan", "sensor", "sensors", "electrode", "lead"}
_CHANNEL_NAME_KEYS = (
    "channel_names",
    "ch_names",
    "channels",
    "labels",
    "electrodes",
    "label",
    "chanlocs",
)


def open_tree(tree: Tree, variable: str | None, *, appendable: bool = False) -> Recording:
    path, node = _select_array(tree, variable)
    group = Group(tree, posixpath.dirname(path))
    attrs = {
        str(key).lower(): value
        for owner in (tree.get_node(""), group.get_node(""), group.get_node("starting_time"), node)
        if owner
        for key, value in owner.attrs.items()
    }
    dims = [*node.dims, None, None][:2]
    declared_time_first = _is_time_first(dims, nwb="neurodata_type" in attrs)
    time_first = (
        node.data.shape[0] > node.data.shape[1]
        if declared_time_first is None
        else declared_time_first
    )
    order = slice(None, None, -1 if time_first else 1)
    (n_channels, n_samples) = node.data.shape[order]
    (channel_dim, time_dim) = dims[order]
    require_orientation(n_channels, n_samples)
    if appendable and declared_time_first is None and n_samples <= MAX_CHANNELS:
        # The time axis is known only once it is longer than any channel count.
        n_samples = 0
    chunks = node.chunks and node.chunks[order]
    reader = MatrixReader(
        tree.get_matrix(path),
        time_first,
        (chunks[0], chunks[1]) if chunks else None,
        _read_calibration(attrs, group, n_channels),
        _read_missing_values(attrs),
    )
    time_names = [time_dim or "time", "timestamps"]
    timing = ArrayTiming(attrs, group, next(filter(None, map(group.get_node, time_names)), None))
    recording = Recording(
        name="",
        channels=_read_channels(reader, attrs, group, channel_dim),
        source_files=(SourceFile("", 0, n_samples, timing.start_time),),
        sampling_rate=timing.sampling_rate,
        reader=reader,
        **tree.compute_identity(path, reader),
        annotations=timing.annotations,
        chunk_samples=chunks[1] if chunks else 1,
        line_frequency=parse_number(attrs.get("line_freq")),
    )
    return recording if appendable else timing.apply_pauses(recording)


def _is_numeric_matrix(node: Node | None) -> bool:
    data = node.data if node else None
    return data is not None and len(data.shape) == 2 and data.dtype.kind in "iuf"


def _select_array(tree: Tree, variable: str | None) -> tuple[str, Node]:
    preferred_paths = (
        ["", "signal"] if variable is None else [variable.strip("/"), f"{variable}/data"]
    )
    for path in preferred_paths:
        if (node := tree.get_node(path.strip("/"))) and _is_numeric_matrix(node):
            return path.strip("/"), node
    matrices = {
        path: node
        for path in tree.list_paths()
        if (node := tree.get_node(path)) and _is_numeric_matrix(node)
    }
    listing = ", ".join(f"{path} {matrices[path].data.shape}" for path in sorted(matrices)[:12])
    if not matrices:
        raise InvalidInputError(
            "holds no two-dimensional array of numbers. Store it as (channel, time)."
        )
    if variable is not None:
        raise InvalidInputError(
            f"has no two-dimensional array {variable!r}. Give --variable one of {listing}."
        )
    # Small arrays, such as positions or a 1 × 1 sampling rate, are not candidates.
    candidates = [
        path
        for path, node in matrices.items()
        if min(node.data.shape) > 1 and max(node.data.shape) > 1024
    ] or list(matrices)
    if len(candidates) > 1:
        raise InvalidInputError(f"holds several arrays: {listing}. Choose one with --variable.")
    return candidates[0], matrices[candidates[0]]


def _is_time_first(dims: Sequence[str | None], *, nwb: bool) -> bool | None:
    first, second = (str(dim).lower() for dim in dims)
    if first in _TIME_AXES or second in _CHANNEL_AXES:
        return True
    if second in _TIME_AXES or first in _CHANNEL_AXES:
        return False
    return nwb or None


def _read_missing_values(attrs: Mapping[str, Any]) -> tuple[float, ...]:
    """Return the values that the CF conventions declare to be no data."""
    declared = [
        value for key in ("_fillvalue", "missing_value") for value in np.ravel(attrs.get(key, ()))
    ]
    return tuple({number for value in declared if (number := parse_number(value)) is not None})


def _read_calibration(
    attrs: Mapping[str, Any], group: Group, n_channels: int
) -> Calibration | None:
    """Follow the CF conventions, or NWB's."""
    is_nwb = "conversion" in attrs
    scale, shift = ("conversion", "offset") if is_nwb else ("scale_factor", "add_offset")
    gain = np.full(n_channels, parse_number(attrs.get(scale)) or 1.0)
    if (
        is_nwb
        and (channel_gains := group.read_values("channel_conversion", n_channels)) is not None
    ):
        gain *= channel_gains
    offset = parse_number(attrs.get(shift)) or 0.0
    return Calibration(gain, offset) if offset or (gain != 1).any() else None


def _read_channel_names(
    attrs: Mapping[str, Any], group: Group, dim: str | None, n_channels: int
) -> list[str]:
    for key in (dim or "channel", *_CHANNEL_NAME_KEYS):
        names = attrs[key] if key in attrs else group.read_values(key, n_channels)
        if names is not None and np.shape(names) == (n_channels,):
            return [decode_text(name) for name in names]
    return [str(index) for index in range(n_channels)]


def _read_channels(
    reader: MatrixReader, attrs: Mapping[str, Any], group: Group, dim: str | None
) -> tuple[Channel, ...]:
    n_channels = reader.shape[0]
    gains = abs(reader.calibration.gain) if reader.calibration else np.ones(n_channels)
    steps = gains * (reader.matrix.dtype.kind != "f")
    unit = decode_text(attrs.get("units", attrs.get("unit", "")))
    channel_type = (
        "ecog" if decode_text(attrs.get("neurodata_type")) == "ElectricalSeries" else "signal"
    )
    channels: Sequence[Channel] = [
        Channel(name, channel_type, "V" if unit == "volts" else unit, quantization_step=float(step))
        for name, step in zip(
            _read_channel_names(attrs, group, dim, n_channels), steps, strict=True
        )
    ]
    if group.read_values("channel_type", n_channels) is None:
        channels = infer_channel_types(channels)
    for field, (name, convert) in _CHANNEL_VARIABLES.items():
        if (values := group.read_values(name, n_channels)) is not None:
            channels = [
                replace(channel, **{field: convert(value)})
                for channel, value in zip(channels, values, strict=True)
            ]
    return tuple(channels)


# For each field of `Channel`: the stored variable, and the conversion of its values.
_CHANNEL_VARIABLES: dict[str, tuple[str, Any]] = {
    "channel_type": ("channel_type", lambda value: decode_text(value).lower()),
    "unit": ("channel_unit", decode_text),
    "position": ("channel_position", lambda p: tuple(p.tolist()) if np.isfinite(p).all() else None),
    "sampling_rate": ("channel_rate", parse_number),
    "quantization_step": ("channel_step", float),
    "is_bad": ("channel_bad", bool),
    "coil_type": ("channel_coil", int),
}
