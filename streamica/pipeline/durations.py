"""Parsing of durations: a number of samples, or a number with a unit."""

import re

from streamica.errors import InvalidOptionError

_SECONDS_PER_UNIT = {"ms": 1e-3, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_DURATION_PATTERN = re.compile(rf"(\d+\.?\d*|\.\d+) ?({'|'.join(_SECONDS_PER_UNIT)})")


def normalize_duration(value: int | str) -> int | str:
    """Return a number of samples as an int, and a duration as text such as ``"90s"``."""
    text = str(value).strip().lower()
    if re.fullmatch(r"\d+(_\d+)*", text):
        return int(text)
    if not _DURATION_PATTERN.fullmatch(text):
        raise InvalidOptionError(
            f"{value!r} is not a valid duration. Give a whole number of samples, "
            "or a duration such as 90s, 5min or 2h."
        )
    return text


def convert_to_samples(value: int | str, sampling_rate: float | None) -> int:
    length = normalize_duration(value)
    if isinstance(length, int):
        return length
    if sampling_rate is None:
        raise InvalidOptionError(
            f"{length} cannot be counted in samples, as the recording states no sampling rate. "
            "Give the rate with --rate, or a number of samples."
        )
    number, unit = _DURATION_PATTERN.findall(length)[0]
    return round(float(number) * _SECONDS_PER_UNIT[unit] * sampling_rate)
