"""Every variable of a result, declared once."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

FORMAT_VERSION = 2


class Variable[Scalar: np.generic]:
    """A descriptor that reads a stored variable as a typed attribute of a result.

    Attributes
    ----------
    dtype : NumPy's name for the type, or ``str`` for text
    """

    def __init__(self, scalar_type: type[Scalar], dims: str, description: str) -> None:
        self.dtype = np.dtype(scalar_type).name
        self.dims = tuple(dims.split())
        self.description = description

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, result: ResultVariables, owner: type) -> NDArray[Scalar]:
        return self if result is None else result[self._name]


class ResultVariables(ABC):
    """The variables of a result, under their stored names."""

    @abstractmethod
    def __getitem__(self, name: str) -> NDArray[Any]: ...

    sources = Variable(
        np.float32, "component time", "the components: unit variance, NaN where the input has a gap"
    )
    unmixing = Variable(
        np.float64,
        "block component channel",
        "from the recording's units to components, at the block's middle",
    )
    mixing = Variable(
        np.float64,
        "block channel component",
        "the inverse of unmixing: each component's topography",
    )
    map_change = Variable(
        np.float32,
        "block component",
        "angle between the topographies of this block and the previous one, in degrees",
    )
    block_start = Variable(np.int64, "block", "the block's first sample")
    block_stop = Variable(np.int64, "block", "the sample after the block's last")
    block_usable = Variable(np.int64, "block", "samples of the block that were fitted")
    converged = Variable(np.bool, "block", "whether the block's fit converged")
    n_iter = Variable(np.int32, "block", "iterations that the block's fit took")
    jumps = Variable(
        np.int64, "jump", "change points: samples at which the mixing changes abruptly"
    )
    mean_unmixing = Variable(
        np.float64, "component channel", "one unmixing matrix for the whole recording"
    )
    density_unmixing = Variable(
        np.float64, "component channel", "mean_unmixing before it was refined by time structure"
    )
    mean_mixing = Variable(np.float64, "channel component", "the inverse of mean_unmixing")
    explained_variance = Variable(
        np.float64, "component", "fraction of the variance in the fitted band"
    )
    reliability = Variable(
        np.float64, "component", "predicted interference-to-signal ratio in dB; lower is better"
    )
    identifiable = Variable(
        np.bool, "component", "false if the component is not identifiable from another"
    )
    label = Variable(np.str_, "component", "eog, ecg, line, muscle, channel, fecg, brain, or empty")
    label_evidence = Variable(np.str_, "component", "why the component has its label")
    label_name = Variable(np.str_, "label_name", "the labels that were scored")
    label_score = Variable(
        np.float32,
        "component label_name",
        "probability of each label; the rest is that of none of them",
    )
    density = Variable(
        np.float64,
        "component term parameter",
        "MGΓD terms as (weight, centre, alpha, beta, gamma); weight 0 pads",
    )
    channel = Variable(np.str_, "channel", "names of the separated channels")
    channel_type = Variable(np.str_, "channel", "MNE's channel type")
    channel_unit = Variable(np.str_, "channel", "the unit of the channel's values")
    channel_scale = Variable(
        np.float64, "channel", "typical amplitude of the channel's sensor type"
    )
    channel_coil = Variable(
        np.int64, "channel", "MNE's code of an MEG sensor and its compensation grade; else 0"
    )
    channel_row = Variable(np.int64, "channel", "the channel's index in the recording")
    channel_amplitude = Variable(
        np.float64, "channel", "95th percentile of the channel's amplitude in the fitted band"
    )
    channel_dither = Variable(
        np.float64, "channel", "width of the noise that a coarse channel is fitted with"
    )
    burst_level = Variable(
        np.float64, "channel", "amplitude threshold of a high-amplitude transient"
    )
    residual_filter = Variable(
        np.float64,
        "residual channel",
        "spatial filter that gives each channel's regression residual",
    )
    channel_position = Variable(np.float64, "channel xyz", "metres; NaN where unknown")
    omitted_channel = Variable(np.str_, "omitted", "channels that were not separated")
    omitted_reason = Variable(np.str_, "omitted", "why the channel was not separated")
    span_start = Variable(np.int64, "span", "first sample of an interval excluded from the fit")
    span_stop = Variable(np.int64, "span", "the sample after the interval's last")
    span_reason = Variable(
        np.str_, "span", "why: gap, padding, dead channel, bad channel, annotated or burst"
    )
    span_channel = Variable(np.int64, "span", "index of the channel that is dead or bad; else -1")
    file_location = Variable(np.str_, "file", "path or URL of an input; empty for data in memory")
    file_start = Variable(np.int64, "file", "the file's first sample in the result")
    file_stop = Variable(np.int64, "file", "the sample after the file's last")
    file_time = Variable(
        np.str_, "file", "clock time of file_start in ISO 8601; empty where unknown"
    )
    offset = Variable(np.float64, "file channel", "subtracted from the channel before unmixing")
    stretch_start = Variable(np.int64, "stretch", "first sample of a time bin of power")
    power = Variable(np.float32, "component stretch", "mean square of the usable samples")

    # Summaries of a bounded sample, from which the report is drawn.
    frequency = Variable(np.float64, "frequency", "Hz; cycles per sample where there is no rate")
    spectrum = Variable(np.float32, "component frequency", "power spectral density")
    amplitude = Variable(np.float64, "amplitude", "centres of the histogram's bins")
    histogram = Variable(np.float32, "component amplitude", "probability density of the values")
    moment = Variable(np.float64, "moment", "samples since the start of an excerpt")
    excerpt = Variable(
        np.float32, "component moment", "an excerpt of the component, decimated for plotting"
    )
    excerpt_start = Variable(np.int64, "component", "the excerpt's first sample")

    # Only format 1 has these.
    artifact = Variable(np.str_, "artifact", "a label that some component has")
    artifact_channel = Variable(
        np.int64, "artifact", "index of the channel where the label's components are largest"
    )
    artifact_start = Variable(np.int64, "artifact", "first sample of the label's excerpts")
    artifact_before = Variable(
        np.float32, "artifact moment", "an excerpt of that channel, in the fitted band"
    )
    artifact_after = Variable(
        np.float32, "artifact moment", "the same, without the label's components"
    )


VARIABLES: dict[str, Variable[Any]] = {
    name: value for name, value in vars(ResultVariables).items() if isinstance(value, Variable)
}
