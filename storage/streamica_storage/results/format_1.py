"""Identification of the input of a format 1 result.

Its fingerprint of a file included the sampling rate, the annotations and the channel types that
release 0.1.0 inferred. The result stores most of those types, and the others are searched for.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice, product

from streamica_storage.recording import Channel, Recording, concatenation
from streamica_storage.results.result import Result

_TYPE_BY_OMISSION_REASON = {
    "trigger": "stim",
    "eye lead": "eog",
    "heart lead": "ecg",
    "muscle lead": "emg",
    "breathing sensor": "resp",
}
_CANDIDATE_TYPES = ("misc", "eeg", "signal", "resp", "stim", "eog", "ecg", "emg", "ecog")
_MAX_TRIALS = 5000


def get_legacy_view(file: Recording) -> Recording:
    """Return a file with the channels and timing that a format 1 result was fitted to."""
    legacy = file.legacy_view or file
    legacy_layout, current_layout = (
        (
            [channel.name for channel in view.channels],
            view.n_samples,
            view.sampling_rate,
        )
        for view in (legacy, file)
    )
    return file if legacy_layout == current_layout else legacy


def matches_input(result: Result, files: Sequence[Recording]) -> bool:
    """Whether the files, which must be long enough, are the result's input."""
    first = result.metadata.first_sample
    length = result.metadata.n_samples
    files = [file.legacy_view or file for file in files]
    annotation_texts = [_format_annotations(file) for file in files]
    unannotated = [replace(file, annotations=()) for file in files]
    for channel_types in islice(_enumerate_channel_types(result, files[0].channels), _MAX_TRIALS):
        concatenated = concatenation.concatenate_recordings(
            [
                _replace_fingerprint(file, channel_types, text)
                for file, text in zip(unannotated, annotation_texts, strict=True)
            ]
        )
        if (
            concatenation.crop_recording(concatenated, first, first + length).fingerprint
            == result.metadata.fingerprint
        ):
            return True
    return False


def _enumerate_channel_types(
    result: Result, channels: Sequence[Channel]
) -> Iterator[dict[str, str]]:
    """Yield the likeliest types first, then change those of more and more channel groups."""
    reasons = dict(
        zip(result.omitted_channel.tolist(), result.omitted_reason.tolist(), strict=True)
    )
    known = dict(zip(result.channel.tolist(), result.channel_type.tolist(), strict=True))
    known |= {
        name: _TYPE_BY_OMISSION_REASON[reason]
        for name, reason in reasons.items()
        if reason in _TYPE_BY_OMISSION_REASON
    }
    known |= {
        channel.name: channel.channel_type for channel in channels if not channel.is_type_inferred
    }
    similar_names = defaultdict(list)
    likeliest = {}
    for name, channel_type in ((c.name, c.channel_type) for c in channels if c.name not in known):
        likeliest[name] = "misc" if reasons.get(name) == "auxiliary input" else channel_type
        for stem in ("", re.sub(r"\d+", "#", name)):
            similar_names[stem, channel_type, reasons.get(name)].append(name)
    groups = sorted(dict.fromkeys(map(tuple, similar_names.values())), key=len, reverse=True)
    for count in range(len(groups) + 1):
        for selected in combinations(groups, count):
            for channel_types in product(_CANDIDATE_TYPES, repeat=count):
                pairs = zip(selected, channel_types, strict=True)
                yield (
                    known
                    | likeliest
                    | {name: channel_type for group, channel_type in pairs for name in group}
                )


def _format_annotations(file: Recording) -> str:
    annotations = [
        f"Annotation(onset={annotation.onset!r}, duration={annotation.duration!r}, "
        f"text={annotation.text!r})"
        for annotation in file.annotations
    ]
    return ", ".join(annotations) + "," * (len(annotations) == 1)


def _replace_fingerprint(
    file: Recording, channel_types: dict[str, str], annotation_text: str
) -> Recording:
    channels = [
        (channel.name, channel_types.get(channel.name), channel.is_bad) for channel in file.channels
    ]
    text = f"({file.fingerprint!r}, {file.sampling_rate!r}, {channels!r}, ({annotation_text}))"
    return replace(file, fingerprint=hashlib.sha256(text.encode()).hexdigest()[:32])
