"""The initial state of a review, and the commands that complete it."""

import shlex
from dataclasses import dataclass
from os import PathLike
from pathlib import PurePath
from typing import Any, Self

import numpy as np

from streamica.artifacts.labels import find_artifact_components
from streamica.decomposition.bad_channels import get_bad_intervals, get_omitted_bad_channels
from streamica.decomposition.scalp import HEAD_SENSOR_TYPES
from streamica.report import formatting
from streamica_storage.files.locations import resolve_location, strip_credentials
from streamica_storage.formats.writing import WRITABLE_SUFFIXES
from streamica_storage.results.marks import Marks, read_marks
from streamica_storage.results.result import Result


@dataclass(frozen=True)
class Review:
    """What a report selects initially.

    Attributes
    ----------
    drop : the artifacts, overruled by the marks
    repairs : the channel-level corrections that apply, as selector tokens with their descriptions
    """

    marks: Marks
    artifacts: tuple[int, ...]
    drop: tuple[int, ...]
    repairs: dict[str, str]

    @classmethod
    def from_result(cls, result: Result) -> Self:
        marks = read_marks(result)
        artifacts = find_artifact_components(result).tolist()
        drop = artifacts if marks.stale else set(artifacts) - set(marks.keep) | set(marks.drop)
        return cls(marks, tuple(artifacts), tuple(sorted(drop)), _list_repairs(result))

    @property
    def selector(self) -> list[str | int]:
        return [*self.drop, *self.repairs]


def _list_repairs(result: Result) -> dict[str, str]:
    bad = [
        *get_omitted_bad_channels(result),
        *result.channel[get_bad_intervals(result).channels].tolist(),
    ]
    repairs = {}
    if bad:
        repairs["channel"] = (
            f"Repair {formatting.format_list(list(dict.fromkeys(bad)), max_count=6)}"
        )
    may_have_line_noise = (result.sampling_rate or 0) > 100 and np.isin(
        result.channel_type, HEAD_SENSOR_TYPES
    ).any()
    if may_have_line_noise or result.metadata.notch:
        repairs["line"] = "Remove line noise"
    return repairs


def create_command_prefixes(result: Result, recording: Any) -> dict[str, str | bool]:
    """Return the commands that the checkboxes complete. They name this fit, from any directory.

    `recording` is the input as it was named, if it has moved. Data in memory gets Python calls.
    """
    location = result.location and strip_credentials(result.location)
    if location and all(result.file_location):
        quoted_result = shlex.quote(location)
        output = shlex.quote(_suggest_output(result))
        files = recording if isinstance(recording, list | tuple) else [recording]
        recording_flags = "".join(
            f" --recording {shlex.quote(strip_credentials(resolve_location(file)))}"
            for file in files
            if isinstance(file, str | PathLike)
        )
        return {
            "python": False,
            "mark": f"streamica mark {quoted_result} --fit {result.fit_id} --clear",
            "clean": f"streamica clean {quoted_result} {output}{recording_flags} "
            f"--fit {result.fit_id}",
        }
    quoted_result, data = (repr(location), ", recording=data") if location else ("result", "")
    return {
        "python": True,
        "mark": f'streamica.mark({quoted_result}, fit="{result.fit_id}", clear=True',
        "clean": f'streamica.clean({quoted_result}, "clean.zarr"{data}, fit="{result.fit_id}"',
    }


def _suggest_output(result: Result) -> str:
    if result.sizes["file"] > 1:
        return "cleaned"
    path = PurePath(result.file_location[0])
    stem = path.stem.removesuffix("_raw").lstrip("-")
    suffix = path.suffix.lower()
    if suffix == ".fif":
        return f"{stem[:-4]}_clean-epo.fif" if stem.endswith("epo") else f"{stem}_clean_raw.fif"
    return f"{stem}_clean{suffix if suffix in WRITABLE_SUFFIXES else '.zarr'}"
