"""The processing of one recording of an archive, in the driver or in a worker."""

import logging
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count
from logging.handlers import BufferingHandler

from streamica.archive.derivative import write_sidecars
from streamica.archive.entries import Entry, State, create_entry, get_relative_index_path
from streamica.archive.items import Item
from streamica.archive.outputs import Separated, write_outputs
from streamica.archive.state_file import StateRecord, get_entry_fields
from streamica.artifacts.selection import MARKED
from streamica.errors import EXPECTED_ERRORS
from streamica.pipeline.cleaning_record import (
    CLEANING_VERSION,
    CleaningRecord,
    register_legacy_files,
)
from streamica.pipeline.execution.settings import Execution
from streamica.pipeline.options import Options
from streamica.pipeline.run import is_result_of, open_input
from streamica_storage.files.atomic_write import read_file, write_file
from streamica_storage.files.listing_cache import ContentCache
from streamica_storage.files.locations import (
    assume_immutable,
    get_filesystem,
    is_url,
    strip_credentials,
)
from streamica_storage.files.stores import PersistentStore, open_store
from streamica_storage.formats.destinations import resolve_destinations
from streamica_storage.formats.writing import Overwrite, require_replaceable
from streamica_storage.recording.fingerprint import compute_digest, hash_bytes
from streamica_storage.results.arrays import METADATA_KEY
from streamica_storage.results.marks import read_marks
from streamica_storage.results.output_registry import OutputRegistry
from streamica_storage.results.result import Result, is_result

# `write_outputs`, or a flow in its place, with `execution` bound.
Writer = Callable[..., tuple[Result, Separated]]

# A smaller recording is processed in memory, and restarts if it is interrupted.
MAX_IN_MEMORY_BYTES = 2**24

_OUTDATED_WARNING = "Its cleaned files are from an earlier run, and may be out of date."
_UPGRADE_WARNING = (
    "Its cleaned files have been replaced, because the version that wrote them could amplify "
    "noise where it interpolated a channel."
)
_job_counter = count()


@dataclass(frozen=True)
class Job:
    """The pending work for an item.

    Attributes
    ----------
    input_token : a digest of its files' names, sizes and times, taken before the job
    record : from the state file, if that has one
    """

    item: Item
    size: int
    input_token: str
    record: StateRecord | None
    uses_all_workers: bool = False


@dataclass(frozen=True)
class JobOutcome:
    """The outcome of a job.

    Attributes
    ----------
    record : for the state file; None after a failure
    warnings : about this run only, in addition to those in the record
    log : the logged warnings, and the traceback of a bug
    seconds : the duration; None if it does not predict other jobs
    """

    state: State
    record: StateRecord | None = None
    warnings: tuple[str, ...] = ()
    log: tuple[str, ...] = ()
    seconds: float | None = None


@dataclass(frozen=True, kw_only=True)
class ArchiveRequest:
    """The parameters that a run applies to every recording."""

    input: str
    output: str
    options: Options
    drop: tuple[str, ...]
    full_band: bool
    overwrite: bool

    @cached_property
    def digest(self) -> str:
        options = self.options.model_dump(exclude_defaults=True)
        return compute_digest(options, self.drop, self.full_band, CLEANING_VERSION)

    @cached_property
    def _store(self) -> PersistentStore:
        return open_store(self.output)

    def resolve_inputs(self, item: Item) -> list[str]:
        return [f"{self.input}/{file}" for file in item.files]

    def has_output(self, file: str) -> bool:
        fs, path = get_filesystem(f"{self.output}/{file}")
        return bool(fs.exists(path))

    def get_output_version(self, file: str) -> str:
        """Return a token that changes whenever a file of the output is written."""
        fs, path = get_filesystem(f"{self.output}/{file}")
        try:
            info = fs.info(path)
        except FileNotFoundError, NotADirectoryError:
            return ""
        return f"{info['size']} {info.get('ETag') or info.get('mtime') or fs.modified(path)}"

    def compute_marks_digest(self, item: Item) -> str:
        return compute_digest(repr(self._store.read(f"{item.result}/marks/{METADATA_KEY}")))

    def compute_cache_key(self, item: Item, input_token: str, marks_digest: str) -> str:
        return compute_digest(
            self.digest,
            input_token,
            marks_digest,
            self.get_output_version(f"{item.result}/{METADATA_KEY}"),
        )


def run_job_in_subprocess(request: ArchiveRequest, threads: int, job: Job) -> JobOutcome:
    """Run a job in a subprocess of its own.

    A large recording is only opened here, so that the driver never opens one that would crash it.
    """
    if job.uses_all_workers:
        with suppress(Exception):
            open_input(request.resolve_inputs(job.item), request.options).recording.read(0, 1)
        return JobOutcome("queued")
    execution = Execution(workers=threads, overwrite=True, in_memory=job.size < MAX_IN_MEMORY_BYTES)
    with _capture_log() as log, ExitStack() as stack:
        try:
            if execution.in_memory and is_url(request.input):
                stack.enter_context(
                    assume_immutable(request.input, ContentCache, except_under=request.output)
                )
                for fs, path in map(get_filesystem, request.resolve_inputs(job.item)):
                    # Saves requests for paths below a file.
                    fs.exists(path)
            outcome = run_job(request, job, partial(write_outputs, execution=execution))
        # A bug that one file triggers must not stop the others.
        except Exception as error:
            outcome = create_failure(error)
    # The first job of a process also loads the kernels, or compiles them.
    seconds = outcome.seconds if next(_job_counter) else None
    return replace(outcome, log=(*log, *outcome.log), seconds=seconds)


def create_failure(error: Exception) -> JobOutcome:
    if isinstance(error, EXPECTED_ERRORS):
        return JobOutcome("failed", warnings=(str(error),))
    return JobOutcome(
        "failed", warnings=(repr(error),), log=("".join(traceback.format_exception(error)),)
    )


def run_job(request: ArchiveRequest, job: Job, write: Writer) -> JobOutcome:
    start_time = time.monotonic()
    item = job.item
    inputs = request.resolve_inputs(job.item)
    # Marks that change during the job are for the next run.
    marks_digest = request.compute_marks_digest(item)
    result_store = open_store(f"{request.output}/{item.result}")
    registry = OutputRegistry(result_store, (job.record and job.record.output_hashes) or ())
    cleaning = CleaningRecord.read(result_store)
    previous_record = job.record or _reconstruct_record(request, item, cleaning)
    is_legacy = _is_legacy_result(result_store.location, registry)
    if cleaning and cleaning.is_legacy:
        register_legacy_files(registry, _find_legacy_files(request, job, cleaning))
    if not any(map(request.has_output, previous_record.cleaned)):
        previous_record = StateRecord()
    replaceable = request.overwrite or registry
    options, reviewed = _resolve_options(request, job, previous_record)
    has_other_options = options != request.options
    # A run without --drop still updates existing cleaned files.
    cleaning_request = (
        previous_record
        if previous_record.drop and (has_other_options or not request.drop)
        else request
    )
    should_clean = bool(cleaning_request.drop) and (reviewed or MARKED not in cleaning_request.drop)
    result, outputs = write(
        inputs if len(inputs) > 1 else inputs[0],
        f"{request.output}/{item.result}",
        options,
        report=True,
        index=get_relative_index_path(item),
        drop=list(cleaning_request.drop) if should_clean else [],
        cleaned=f"{request.output}/{item.cleaned}".rstrip("/") if should_clean else None,
        full_band=cleaning_request.full_band,
        replaceable=replaceable,
    )
    write_sidecar = partial(_write_registered_file, registry, is_legacy or replaceable)
    dropped = cleaning_request.drop if should_clean else ()
    write_sidecars(item, request.input, request.output, result, dropped, write_sidecar)
    root = f"{strip_credentials(request.output)}/"
    files = tuple(file.removeprefix(root) for file in outputs.cleaned)
    state: State = "kept" if has_other_options else "separated" if outputs.fresh else "updated"
    entry = create_entry(
        item, state, result, cleaning_request.drop, files or previous_record.cleaned
    )
    stored_warnings = [_describe_retained_options(options, request.options)] * has_other_options
    stored_warnings += [_OUTDATED_WARNING] * bool(previous_record.cleaned and not should_clean)
    record = StateRecord(
        request.compute_cache_key(item, job.input_token, marks_digest),
        has_other_options,
        files,
        cleaning_request.drop,
        cleaning_request.full_band,
    )
    record = record._replace(
        cleaned=entry.files,
        entry_fields=get_entry_fields(add_warnings(entry, *stored_warnings)),
        output_hashes=registry.read_hashes(),
    )
    warnings = (
        _describe_replacement(previous_record, record, was_computed=outputs.fresh)
        if should_clean and previous_record.cleaned
        else ()
    )
    if (
        should_clean
        and previous_record.cleaned
        and cleaning
        and cleaning.version < CLEANING_VERSION
    ):
        warnings = (_UPGRADE_WARNING,)
    return JobOutcome(entry.state, record, warnings, seconds=time.monotonic() - start_time)


def _reconstruct_record(
    request: ArchiveRequest, item: Item, cleaning: CleaningRecord | None
) -> StateRecord:
    """Recover the cleaned files and their options from the result, if the state lacks them."""
    if not cleaning:
        return StateRecord()
    root = f"{request.output}/"
    files = resolve_destinations(f"{root}{item.cleaned}".rstrip("/"), request.resolve_inputs(item))
    cleaned = tuple(file.removeprefix(root) for file in files)
    return StateRecord(cleaned=cleaned, drop=cleaning.drop, full_band=cleaning.full_band)


def _is_legacy_result(location: str, registry: OutputRegistry) -> bool:
    """Whether a release up to 0.2.0 wrote the result's sidecars, and registered none."""
    with suppress(*EXPECTED_ERRORS):
        version = Result.open(location).metadata.versions["streamica"]
        return version in ("0.1.0", "0.2.0") and not registry.read_hashes()
    return False


def _find_legacy_files(request: ArchiveRequest, job: Job, cleaning: CleaningRecord) -> list[str]:
    """Return the cleaned files that the state file, or else the record's digest, lists."""
    record = job.record or _reconstruct_record(request, job.item, cleaning)
    files = [f"{request.output}/{file}" for file in record.cleaned]
    if job.record:
        return files
    with suppress(*EXPECTED_ERRORS):
        result = Result.open(f"{request.output}/{job.item.result}")
        if cleaning.is_of_request(result, request.drop, files, full_band=request.full_band):
            return files
    return []


def _write_registered_file(
    registry: OutputRegistry, replaceable: Overwrite, location: str, content: bytes
) -> None:
    existing = read_file(location)
    if existing is not None and existing != content:
        require_replaceable(location, replaceable)
    registry.register_hashes([hash_bytes(content)])
    if existing != content:
        write_file(location, content)


def add_warnings(entry: Entry, *warnings: str) -> Entry:
    return replace(entry, notes=(*warnings, *entry.notes)) if warnings else entry


def _resolve_options(
    request: ArchiveRequest, job: Job, previous_record: StateRecord
) -> tuple[Options, bool]:
    """Return the options to use, and whether their result has been reviewed.

    A result that was reviewed or cleaned keeps its stored options while its input is unchanged.
    """
    location = f"{request.output}/{job.item.result}"
    # The run itself repairs or reports a damaged result or input.
    with suppress(*EXPECTED_ERRORS):
        if not is_result(location):
            return request.options, False
        result = Result.open(location)
        reviewed = read_marks(result).reviewed
        stored_options = Options(**result.metadata.options)
        cleaned = (
            previous_record.cleaned
            if job.record
            else "cleaned" in open_store(location).list_names()
        )
        is_protected = bool(reviewed or cleaned) and not request.overwrite
        needs_identity_check = reviewed if stored_options == request.options else is_protected
        if needs_identity_check and is_result_of(
            result, open_input(request.resolve_inputs(job.item), stored_options), stored_options
        ):
            return stored_options, reviewed
    return request.options, False


def _describe_retained_options(stored: Options, requested: Options) -> str:
    differences = ", ".join(
        f"{name}={value}" for name, value in stored if value != getattr(requested, name)
    )
    return f"It was reviewed or cleaned with {differences}, and is kept. --overwrite fits it again."


def _describe_replacement(
    previous_record: StateRecord, record: StateRecord, *, was_computed: bool
) -> tuple[str, ...]:
    if (previous_record.drop, previous_record.full_band) != (record.drop, record.full_band):
        flags = (
            f"--drop {','.join(previous_record.drop)}{' --full-band' * previous_record.full_band}"
        )
        return (f"Its cleaned files, which were made with {flags}, have been replaced.",)
    return ("Its cleaned files have been replaced by those of the new fit.",) * was_computed


@contextmanager
def _capture_log() -> Iterator[list[str]]:
    """Yield a list that holds streamica's warnings once the block has ended."""
    handler = BufferingHandler(1000)
    logger = logging.getLogger("streamica")
    messages: list[str] = []
    logger.addHandler(handler)
    try:
        yield messages
    finally:
        logger.removeHandler(handler)
        messages += [record.getMessage() for record in handler.buffer]
