"""The physical and digital range of each EDF signal, chosen so that no sample is clipped."""

from collections.abc import Sequence
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import cache

from streamica_storage.formats.edf import layout as edf
from streamica_storage.formats.edf.ranges import Ranges, find_ranges
from streamica_storage.formats.stream import Stream, format_names
from streamica_storage.recording import Channel, make_names_unique
from streamica_storage.recording.channel_types import VOLTS_PER_UNIT


def get_original_signals(stream: Stream) -> list[edf.SignalHeader | None]:
    """Return each channel's signal header in its source EDF file, or None."""
    header = stream.native_header
    channels = stream.recording.channels
    if not isinstance(header, edf.Header):
        return [None] * len(channels)
    columns = header.get_signal_columns(annotations=False)
    signals = [replace(signal, unit=_normalize_unit(signal.unit)) for signal, _ in columns]
    by_name = dict(zip(make_names_unique(signal.label for signal in signals), signals, strict=True))
    return [by_name.get(channel.name) for channel in channels]


def _normalize_unit(unit: str) -> str:
    return {1.0: "V", 1e-3: "mV", 1e-6: "uV", 1e-9: "nV"}.get(VOLTS_PER_UNIT.get(unit, 0), unit)


def get_unit_scale(channel: Channel, signal: edf.SignalHeader) -> float:
    """Return the factor from the channel's unit to the signal's."""
    are_voltages = channel.unit in VOLTS_PER_UNIT and signal.unit in VOLTS_PER_UNIT
    return VOLTS_PER_UNIT[channel.unit] / VOLTS_PER_UNIT[signal.unit] if are_voltages else 1.0


def calibrate_signals(
    stream: Stream, ranges: Ranges, bytes_per_sample: int
) -> list[edf.SignalHeader]:
    """Keep the input's calibration wherever it covers the samples, so that they stay exact."""
    get_original_ranges = cache(lambda: find_ranges(replace(stream, recording=stream.original)))
    is_reusable = (
        isinstance(stream.native_header, edf.Header)
        and stream.native_header.bytes_per_sample <= bytes_per_sample
    )

    def holds_samples(index: int, channel: Channel, original: edf.SignalHeader) -> bool:
        digital_limit = 2 ** (8 * bytes_per_sample - 1)
        if (
            original.physical_min == original.physical_max
            or not -digital_limit <= original.digital_min < original.digital_max < digital_limit
        ):
            return False
        low, high = (
            get_unit_scale(channel, original) * float(end[index])
            for end in (ranges.low, ranges.high)
        )
        physical_min, physical_max = sorted((original.physical_min, original.physical_max))
        if (
            physical_min - abs(original.gain) / 2 < low
            and high < physical_max + abs(original.gain) / 2
        ):
            return True
        # Some recorders exceed the range that they declare.
        return bool(
            get_original_ranges().low[index] <= ranges.low[index]
            and ranges.high[index] <= get_original_ranges().high[index]
        )

    return [
        original
        if original and is_reusable and holds_samples(index, channel, original)
        else _fit_calibration(channel, original, ranges, index, bytes_per_sample)
        for index, (channel, original) in enumerate(
            zip(stream.recording.channels, get_original_signals(stream), strict=True)
        )
    ]


def _fit_calibration(
    channel: Channel,
    original: edf.SignalHeader | None,
    ranges: Ranges,
    index: int,
    bytes_per_sample: int,
) -> edf.SignalHeader:
    low = float(ranges.low[index])
    high = float(ranges.high[index])
    low, high = (low, high) if low <= high else (0.0, 0.0)
    unit = "uV" if VOLTS_PER_UNIT.get(channel.unit) == 1 and max(-low, high) < 1 else channel.unit
    unit = "" if channel.channel_type == "stim" else _normalize_unit(unit)
    transducer = f"type: {channel.channel_type}{', marked bad' if channel.is_bad else ''}"
    signal = original or edf.SignalHeader(channel.name, transducer, unit, 0, 1, 0, 1, "", 0)
    factor = get_unit_scale(channel, signal)
    digital_limit = 2 ** (8 * bytes_per_sample - 1)
    if (
        ranges.is_integer[index]
        and factor == 1
        and high - low < 2 * digital_limit
        and max(-low, high) < 2**23
    ):
        low = -digital_limit if -digital_limit <= low and high < digital_limit else low
        high = low + 2 * digital_limit - 1
    else:
        margin = 0 if high > low else abs(low) or 1 / factor
        low = _round_outwards(factor * low, ROUND_FLOOR)
        high = _round_outwards(factor * (high + margin), ROUND_CEILING)
    return replace(
        signal,
        physical_min=low,
        physical_max=high,
        digital_min=-digital_limit,
        digital_max=digital_limit - 1,
    )


def _round_outwards(value: float, rounding: str) -> float:
    """Round outwards to a number that fits a field of eight characters."""
    candidates = (
        float(Context(digit_count, rounding).create_decimal(value))
        for digit_count in range(8, 0, -1)
    )
    return next(candidate for candidate in candidates if len(edf.format_number(candidate)) <= 8)


def describe_losses(
    channels: Sequence[Channel], signals: Sequence[edf.SignalHeader], ranges: Ranges
) -> list[str]:
    renamed = []
    coarsely_quantized = []
    for index, (channel, signal) in enumerate(zip(channels, signals, strict=True)):
        if edf.transliterate_to_ascii(signal.label)[:16] != signal.label:
            renamed.append(channel.name)
        step = abs(signal.gain) / get_unit_scale(channel, signal)
        if ranges.is_integer[index] and ranges.high[index] > ranges.low[index]:
            is_visible = step > 1
        else:
            is_visible = step > ranges.typical_difference[index] / 8 > 0
        if is_visible and step > 1.01 * channel.quantization_step:
            coarsely_quantized.append(channel.name)
    names_by_message = {
        "shortens or respells the names of {}, since it allows 16 ASCII characters.": renamed,
        "rounds {} coarsely, so as not to clip. Zarr and FIF keep every digit.": coarsely_quantized,
    }
    return [
        message.format(format_names(names)) for message, names in names_by_message.items() if names
    ]
