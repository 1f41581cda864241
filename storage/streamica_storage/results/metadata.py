"""The stored attributes of a result, as typed fields, with those of earlier releases migrated."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any, Self

# The fields whose stored key is not their name.
_STORED_KEYS = {
    "modification_token": "stamp",
    "metadata_digest": "stated",
    "prefix_samples": "head",
    "committed_sizes": "settled",
    "allows_flatlines": "stillness",
    "needs_float64": "precise",
    "reference_names": "references",
    "has_temporal_refinement": "time_structure",
}


class WarningCode(StrEnum):
    """The cause of a run's warning. The values are stored in ``warning_codes``."""

    INPUT = "input"
    UNMATCHED_SKIP_PATTERN = "unmatched_skip_pattern"
    UNFITTED_BLOCKS = "unfitted_blocks"
    NOT_CONVERGED = "not_converged"
    FEW_SAMPLES = "few_samples"
    SAMPLING_RATE_MISMATCH = "sampling_rate_mismatch"
    SCALE_MISMATCH = "scale_mismatch"
    GROWING = "growing"
    UNKNOWN = "unknown"

    @classmethod
    def _missing_(cls, value: object) -> WarningCode:
        return cls.UNKNOWN


@dataclass(frozen=True)
class RunWarning:
    code: WarningCode
    message: str

    @property
    def is_routine(self) -> bool:
        """Whether it follows from a study's protocol, and so applies to all its recordings."""
        return self.code in (WarningCode.FEW_SAMPLES, WarningCode.UNMATCHED_SKIP_PATTERN)


@dataclass(frozen=True, kw_only=True)
class ResultMetadata:
    """What a result records of its run. A default stands for a key that is not stored.

    Attributes
    ----------
    run : a digest of all that determines the result
    name, inputs : the recording's name, and its files' locations, which are empty in memory
    first_sample, n_samples : the interval of the recording that was separated
    fingerprint : a digest of a sample of the input's bytes
    modification_token : a digest of the input's modification times and channel names
    checksum : of all separated samples; an integer in results of releases up to 0.2.0
    metadata_digest : of the sampling rate, channels and annotations that determined the fit
    prefix_samples : for a followed recording, the number of samples that `fingerprint` covers
    committed_sizes : for a followed recording, the sizes up to which the result is final
    highpass, lowpass, notch : the filters of the fit in Hz, or 0
    allows_flatlines : whether a constant channel counts as silent signal and not as dead
    reference_names : the EOG and ECG leads
    applied : the ``run`` and ``fit`` of the result that was applied, and whether it could ``adapt``
    """

    format_version: int
    run: str
    name: str = ""
    inputs: list[str] = field(default_factory=list)
    first_sample: int = 0
    n_samples: int = 0
    fingerprint: str = ""
    modification_token: str | None = None
    checksum: str | int | None = None
    metadata_digest: str | None = None
    prefix_samples: int | None = None
    committed_sizes: dict[str, int] | None = None
    options: dict[str, Any] = field(default_factory=dict)
    highpass: float = 0.0
    lowpass: float = 0.0
    notch: float = 0.0
    allows_flatlines: bool = False
    needs_float64: bool = True
    reference_names: list[str] = field(default_factory=list)
    rank: int = 0
    discarded_variance: float = 0.0
    has_temporal_refinement: bool = False
    interpolation_version: int | None = None
    applied: dict[str, Any] = field(default_factory=dict)
    warnings: list[RunWarning] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any]) -> Self:
        keys = {item.name: _STORED_KEYS.get(item.name, item.name) for item in fields(cls)}
        values = {name: attributes[key] for name, key in keys.items() if key in attributes}
        messages = attributes.get("warnings", [])
        codes = attributes.get("warning_codes") or map(_infer_legacy_code, messages)
        values["warnings"] = [
            RunWarning(WarningCode(code), message)
            for code, message in zip(codes, messages, strict=True)
        ]
        return cls(**values)

    @property
    def is_followed(self) -> bool:
        return self.prefix_samples is not None


def encode_warnings(warnings: list[RunWarning]) -> dict[str, list[str]]:
    """Return the attributes that store the warnings."""
    return {
        "warnings": [warning.message for warning in warnings],
        "warning_codes": [warning.code.value for warning in warnings],
    }


def _infer_legacy_code(message: str) -> WarningCode:
    """Releases up to 0.2.0 stored the messages alone."""
    if "usable samples are few for" in message:
        return WarningCode.FEW_SAMPLES
    if message.startswith("No annotation matches"):
        return WarningCode.UNMATCHED_SKIP_PATTERN
    return WarningCode.UNKNOWN
