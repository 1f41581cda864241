"""The options that determine a result, declared once for Python, the command and Prefect's form."""

import os
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, WithJsonSchema, field_validator

from streamica.errors import InvalidOptionError
from streamica.pipeline.durations import normalize_duration

if TYPE_CHECKING:
    from streamica.ica.solver.fit import SolverSettings

# The options that can be set when a result is applied to new data.
APPLY_OPTION_NAMES = ("block", "start", "stop", "skip", "sources", "rate", "variable")
# Prefect's form shows "auto" in a field for text, and so sends a number typed over it as text.
Frequency = Annotated[
    float | Literal["auto"], WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "number"}]})
]


class Options(BaseModel):
    """How a recording is separated."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    block: int | str = Field(
        default="auto",
        description="Length of a block: samples (20000), a duration (60s, 5min), all, or auto.",
    )
    n_components: int | float | None = Field(
        default=None,
        description="Reduce by PCA to this many components, or to a fraction of the variance "
        "such as 0.99. By default the data's rank.",
    )
    fun: Literal["mggd", "logcosh", "exp", "cube", "skew"] = Field(
        default="mggd",
        description="The score function: of each component's fitted density, or a fixed contrast.",
    )
    refine: bool = Field(
        default=True,
        description="Refine by maximum likelihood. Off gives orthogonal symmetric FastICA.",
    )
    highpass: Frequency = Field(
        default="auto",
        description="Zero-phase high-pass of the fit in Hz, with −6 dB at half of it; 0 is off. "
        "Auto is 1 Hz for electrophysiology and for drifting signals.",
    )
    lowpass: float = Field(default=0, description="Zero-phase low-pass of the fit in Hz; 0 is off.")
    notch: Frequency = Field(
        default="auto",
        description="Notch filter of the fit in Hz; 0 is off. Auto is on if line noise dominates.",
    )
    channels: list[str] = Field(
        default=[],
        description="Names, patterns or types to separate. By default the data channels.",
    )
    exclude: list[str] = Field(default=[], description="Names, patterns or types to leave out.")
    montage: str | None = Field(
        default=None,
        description="The electrodes' positions: a file, or a montage of MNE such as biosemi64.",
    )
    start: int | str | None = Field(
        default=None, description="Begin here: a sample, or a time such as 90s."
    )
    stop: int | str | None = Field(
        default=None, description="End here: a sample, or a time such as 2h."
    )
    skip: list[str] = Field(
        default=[],
        description="Annotations whose intervals are excluded from the fit, as BAD ones are.",
    )
    sources: bool = Field(
        default=True,
        description="Store the components' time courses. Off computes them when they are needed.",
    )
    rate: float | None = Field(
        default=None, gt=0, description="Sampling rate in Hz, for a file that does not state it."
    )
    variable: str | None = Field(
        default=None, description="The array to read, for a file that holds several."
    )
    random_state: int = Field(default=0, ge=0, description="Seed of the random start.")

    @classmethod
    def from_keywords(cls, **keywords: Any) -> Self:
        """Validate the options, and raise a one-sentence error for the first invalid one."""
        try:
            return cls(**keywords)
        except ValidationError as error:
            detail = error.errors()[0]
            name = detail["loc"][0]
            if name not in cls.model_fields:
                known = ", ".join(cls.model_fields)
                raise InvalidOptionError(
                    f"There is no option {name}. Choose from {known}."
                ) from None
            cause = detail["msg"].removeprefix("Value error, ").rstrip(".")
            raise InvalidOptionError(
                f"{name}={keywords[str(name)]!r} is invalid: {cause}."
            ) from None

    @property
    def solver_settings(self) -> SolverSettings:
        from streamica.ica.contrasts import CONTRASTS  # Loads numba, which --help does without.
        from streamica.ica.solver.fit import SolverSettings

        score = None if self.fun == "mggd" else CONTRASTS[self.fun].score
        return SolverSettings(score=score, refine=self.refine)

    def get_max_components(self, n_channels: int) -> int:
        """Return the upper bound on the number of components, before the data's rank is known."""
        requested = self.n_components
        return min(requested, n_channels) if isinstance(requested, int) else n_channels

    @field_validator("n_components")
    @classmethod
    def _validate_n_components(cls, value: float | None) -> float | None:
        if value is None or 0 < value < 1:
            return value
        if value < 1 or value % 1:
            raise ValueError("give an integer from 1, or a fraction of the variance below 1")
        return int(value)

    @field_validator("montage", mode="before")
    @classmethod
    def _validate_montage(cls, value: object) -> object:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @field_validator("block")
    @classmethod
    def _validate_block(cls, value: int | str) -> int | str:
        keyword = str(value).strip().lower()
        return keyword if keyword in ("auto", "all") else normalize_duration(value)

    @field_validator("start", "stop")
    @classmethod
    def _validate_time(cls, value: int | str | None) -> int | str | None:
        return None if value is None else normalize_duration(value)

    @field_validator("highpass", "lowpass", "notch")
    @classmethod
    def _validate_frequency(cls, value: float | str) -> float | str:
        if isinstance(value, float) and value < 0:
            raise ValueError("give a frequency in Hz, or 0 for no filter")
        return value

    @field_validator("channels", "exclude", "skip", mode="before")
    @classmethod
    def _validate_names(cls, value: object) -> object:
        return [value] if isinstance(value, str) else [] if value is None else value
