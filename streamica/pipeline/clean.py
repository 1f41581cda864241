"""Writing a recording without some of its components, on request or directly after a run."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from streamica.artifacts.removal import provenance
from streamica.artifacts.removal.channels import SegmentReader
from streamica.artifacts.removal.cleaner import Cleaner
from streamica.artifacts.removal.full_band import FullBandCleaner
from streamica.artifacts.removal.plan import CleaningPlan
from streamica.artifacts.selection import (
    ComponentSelector,
    Selection,
    parse_selector,
    select_components,
    select_components_or_all,
)
from streamica.decomposition.input_identity import reopen_input
from streamica.decomposition.projection import Decomposition
from streamica.errors import InvalidOptionError
from streamica.pipeline.cleaning_record import CleaningRecord, register_legacy_files
from streamica.pipeline.durations import convert_to_samples
from streamica.pipeline.execution.settings import Execution
from streamica_storage.files.atomic_write import require_disjoint
from streamica_storage.files.locations import resolve_location, strip_credentials
from streamica_storage.formats.destinations import require_available, resolve_destinations
from streamica_storage.formats.writing import Overwrite, require_writable, write_recording
from streamica_storage.recording import Recording, concatenation
from streamica_storage.results.output_registry import OutputRegistry
from streamica_storage.results.result import Location, Result, is_result


@dataclass(frozen=True)
class Written:
    """The files that were written, the selected components, and the logged warnings."""

    outputs: tuple[str, ...]
    components: tuple[int, ...]
    warnings: tuple[str, ...]

    @classmethod
    def create_and_log(
        cls, outputs: list[str], components: Iterable[int], warnings: list[str]
    ) -> Self:
        distinct = tuple(dict.fromkeys(warnings))
        for warning in distinct:
            logging.getLogger(__name__).warning(warning)
        return cls(tuple(map(strip_credentials, outputs)), tuple(components), distinct)


@dataclass(frozen=True)
class CleanedRecording:
    """A recording that is cleaned on reading, the selected components, and any warnings."""

    recording: Recording
    components: tuple[int, ...]
    warnings: tuple[str, ...]


def create_cleaned_recording(
    decomposition: Decomposition,
    *,
    drop: ComponentSelector = (),
    keep: ComponentSelector = (),
    full_band: bool = False,
) -> CleanedRecording:
    """Return the whole recording without what `drop` names, or with only what `keep` names."""
    drop = parse_selector(drop)
    keep = parse_selector(keep)
    result = decomposition.result
    recording = decomposition.recording
    selection = _select_components(result, drop, keep)
    plan = None
    warnings = list(selection.warnings)
    if full_band and selection.components:
        reader = FullBandCleaner(decomposition, selection.components, bool(keep))
        recording = replace(recording, reader=reader)
    elif not full_band and (selection.components or selection.labels):
        channels = SegmentReader(decomposition)
        plan = (
            CleaningPlan.create_for_keep(selection)
            if keep
            else CleaningPlan.create_for_drop(channels, selection)
        )
        recording = replace(recording, reader=Cleaner(channels, plan))
        if plan.interpolates_bad_intervals:
            recording = provenance.annotate_interpolation(recording, decomposition, plan)
            warnings += provenance.describe_unrepaired_channels(recording, result, plan)
    history = provenance.format_history(result, selection.components, plan, keep=bool(keep))
    return CleanedRecording(
        replace(recording, history=history), selection.components, tuple(warnings)
    )


def write_cleaned(
    result: Result,
    output: Location,
    execution: Execution,
    *,
    drop: ComponentSelector = (),
    keep: ComponentSelector = (),
    full_band: bool = False,
    recording: Any = None,
    start: int | str | None = None,
    stop: int | str | None = None,
    replaceable: Overwrite | None = None,
) -> Written:
    """With `replaceable`, the files are registered in the result, and it overrides `overwrite`."""
    drop = parse_selector(drop)
    keep = parse_selector(keep)
    overwrite = execution.overwrite if replaceable is None else replaceable
    register = None if replaceable is None else OutputRegistry(result.store).register_files
    first, last = resolve_interval(result, start, stop)
    is_covered = (result.file_start < last) & (result.file_stop > first)
    all_outputs = resolve_destinations(resolve_location(output), result.file_location.tolist())
    outputs = [
        name for name, is_selected in zip(all_outputs, is_covered, strict=True) if is_selected
    ]
    require_available(outputs, result, overwrite=overwrite)

    with ExitStack() as stack:
        full_recording = stack.enter_context(reopen_input(result, recording))
        inputs = [part.location for part in full_recording.source_files]
        for name in outputs:
            require_disjoint(name, inputs)
        required_locations = [result.location or "", *inputs]
        is_local = not (result.location and all(inputs))
        runner = stack.enter_context(execution.open_runner(required_locations, local=is_local))
        cleaned = create_cleaned_recording(
            Decomposition(result, full_recording), drop=drop, keep=keep, full_band=full_band
        )
        warnings = list(cleaned.warnings)
        parts = concatenation.split_by_source_file(
            concatenation.crop_recording(cleaned.recording, first, last)
        )
        originals = concatenation.split_by_source_file(
            concatenation.crop_recording(full_recording, first, last)
        )
        map_function = partial(runner.stream, stage="clean")
        for part, original, name in zip(parts, originals, outputs, strict=True):
            warnings += write_recording(
                part,
                name,
                overwrite=overwrite,
                register=register,
                map_function=map_function,
                original=original,
            )
    return Written.create_and_log(outputs, cleaned.components, warnings)


def _select_components(result: Result, drop: list[str | int], keep: list[str | int]) -> Selection:
    if drop and keep:
        raise InvalidOptionError(
            "Give either the components to drop or the only ones to keep, not both. "
            "To keep a labelled component, mark it: `streamica mark RESULT --keep N`."
        )
    if keep:
        return Selection(tuple(select_components_or_all(result, keep)))
    return select_components(result, drop, to="drop")


def resolve_interval(
    result: Result, start: int | str | None, stop: int | str | None
) -> tuple[int, int]:
    """Convert `start` and `stop` to samples. A stop past the end means the end, as in a slice."""
    length = result.metadata.n_samples
    first = 0 if start is None else convert_to_samples(start, result.sampling_rate)
    last = length if stop is None else min(convert_to_samples(stop, result.sampling_rate), length)
    if not 0 <= first < last:
        seconds = f" ({length / result.sampling_rate:g} s)" if result.sampling_rate else ""
        raise InvalidOptionError(
            f"There is nothing from {start or 0} to {'the end' if stop is None else stop} in "
            f"{result.store}. Choose a start before the stop, within {length} samples{seconds}."
        )
    return first, last


def validate_cleaning_request(
    drop: Sequence[str],
    cleaned: Location | None,
    inputs: Sequence[str],
    *,
    output: Location,
    overwrite: bool,
) -> None:
    """Refuse before the fit any request that would be refused after it."""
    if bool(drop) != bool(cleaned):
        raise InvalidOptionError(
            "--drop and --cleaned go together, as in `--drop eog --cleaned clean.edf`."
        )
    if cleaned:
        parse_selector(drop)
        files = [resolve_location(location) for location in inputs]
        for name in resolve_destinations(resolve_location(cleaned), files):
            require_writable(name, files, overwrite=overwrite or is_result(output))


def clean_if_outdated(
    result: Result,
    recording: Any,
    drop: Sequence[str],
    cleaned: Location | None,
    execution: Execution,
    *,
    full_band: bool = False,
    replaceable: Overwrite | None = None,
) -> tuple[str, ...]:
    """Write the cleaned recording unless it is up to date, and return its files.

    Parameters
    ----------
    replaceable : the files that may be replaced. By default, without `execution.overwrite`, only
        those that the same request wrote
    """
    if not cleaned:
        return ()
    files = resolve_destinations(resolve_location(cleaned), result.file_location.tolist())
    stored = CleaningRecord.read(result.store)
    if stored != CleaningRecord.from_files(result, drop, files, full_band=full_band):
        registry = OutputRegistry(result.store)
        if replaceable is None:
            is_repeated = stored and stored.is_of_request(result, drop, files, full_band=full_band)
            if stored and is_repeated and stored.is_legacy:
                register_legacy_files(registry, files)
            replaceable = execution.overwrite or (registry if is_repeated else False)
        write_cleaned(
            result,
            cleaned,
            execution,
            drop=drop,
            full_band=full_band,
            recording=recording,
            replaceable=replaceable,
        )
        CleaningRecord.from_files(result, drop, files, full_band=full_band).write(result.store)
    return tuple(map(strip_credentials, files))
