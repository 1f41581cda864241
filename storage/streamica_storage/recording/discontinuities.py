"""The annotations with which recorders and programs mark bad intervals and discontinuities."""

import re
from collections.abc import Iterable, Sequence
from math import floor

from streamica_storage.recording import Annotation

# MNE restarts its own filters at this annotation too.
DISCONTINUITY_TEXT = "EDGE boundary"

# MNE exports every annotation to BrainVision as a comment.
_BAD_PATTERN = re.compile(r"(comment/)?(bad|edge).*", re.DOTALL)
_DISCONTINUITY_PATTERN = re.compile(
    "(comment/)?("
    + "|".join(
        [
            r"((bad|edge) )?boundary|edge epoch",  # EEGLAB and MNE
            r"-99(\.0)?",  # a boundary in ERPLAB, and in EEGLAB among numeric events
            r"(new segment|dc correction)(/.*)?|buffer overflow.*",  # BrainVision
            r"32766",  # GDF's new segment
            r"impedance",  # ANT measures them between two segments
            r"(segment: ?)?rec start.*",  # Nihon Kohden
            r"(recording|acquisition)[ _-](start|end|stop|paus|resum|restart|gap)\w*",  # EDF+
            r"(start|stop|pause|resume|restart)[ _-](of )?(recording|acquisition)",
            r"(data )?discontinuity",
        ]
    )
    + ")"
)


def is_discontinuity(annotation: Annotation) -> bool:
    """Whether the samples before and after the annotation were not recorded continuously."""
    return bool(_DISCONTINUITY_PATTERN.fullmatch(annotation.text.strip().lower()))


def is_bad_annotation(annotation: Annotation) -> bool:
    return bool(_BAD_PATTERN.fullmatch(annotation.text.strip().lower())) and not is_discontinuity(
        annotation
    )


def get_sample_interval(annotation: Annotation, sampling_rate: float) -> tuple[int, int]:
    """Return an annotation's (start, stop) in samples. A discontinuity has zero length."""
    # EEGLAB puts it half a sample before the new segment.
    if is_discontinuity(annotation):
        return (floor(annotation.onset * sampling_rate + 0.75),) * 2
    return round(annotation.onset * sampling_rate), round(
        (annotation.onset + annotation.duration) * sampling_rate
    )


def add_discontinuities(
    annotations: Sequence[Annotation], samples: Iterable[int], sampling_rate: float
) -> tuple[Annotation, ...]:
    """Annotate a discontinuity before each of `samples`, unless there is one already."""
    marked = {
        0,
        *(
            get_sample_interval(annotation, sampling_rate)[0]
            for annotation in annotations
            if is_discontinuity(annotation)
        ),
    }
    return (
        *annotations,
        *(
            Annotation(sample / sampling_rate, 0.0, DISCONTINUITY_TEXT)
            for sample in sorted({*samples} - marked)
        ),
    )
