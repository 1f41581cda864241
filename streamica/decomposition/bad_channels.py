"""The bad channels that a result records, for the whole recording or for intervals."""

from streamica.preprocess.intervals import Intervals
from streamica_storage.results.result import Result

BAD_CHANNEL_REASONS = ("flat", "noisy", "no contact", "marked bad")


def get_omitted_bad_channels(result: Result) -> dict[str, str]:
    """Return the reason for each channel that was omitted as bad, by name."""
    omitted = zip(result.omitted_channel.tolist(), result.omitted_reason.tolist(), strict=True)
    return {name: reason for name, reason in omitted if reason in BAD_CHANNEL_REASONS}


def get_bad_intervals(result: Result) -> Intervals:
    """Return the intervals in which one of the separated channels is dead or bad."""
    excluded = Intervals.from_result(result)
    return excluded[excluded.is_single_channel]
