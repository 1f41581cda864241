"""Planning of an archive run: which recordings need a job, and the state of the others."""

import posixpath
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

from streamica.archive import index, state_file
from streamica.archive.derivative import write_dataset_descriptions
from streamica.archive.discovery import STATE_FILE, find_recordings
from streamica.archive.entries import Entry
from streamica.archive.items import INDEX_FILE, GroupBy, Item, group_files
from streamica.archive.jobs import ArchiveRequest, Job, JobOutcome, add_warnings
from streamica.artifacts.labels import LABELS
from streamica.artifacts.selection import MARKED, parse_selector
from streamica.errors import InvalidOptionError
from streamica.pipeline.options import Options
from streamica_storage.errors import UnreadableRecordingError, UnwritableOutputError
from streamica_storage.files.listing_cache import MAX_CONCURRENT_REQUESTS, ListingCache
from streamica_storage.files.locations import (
    assume_immutable,
    get_filesystem,
    is_url,
    resolve_location,
    strip_credentials,
)
from streamica_storage.files.stores import open_store
from streamica_storage.formats.suffixes import get_modification_time, is_recording
from streamica_storage.recording.fingerprint import compute_digest
from streamica_storage.results.result import is_result

MIN_FILE_AGE_SECONDS = 60
# A recording of this size has enough tasks for every worker.
MIN_PARALLEL_BYTES = 2**28


class Archive:
    """Construction validates the input and output directories, and writes nothing.

    `entries` holds the current state of each recording that `plan_jobs` has reached.
    """

    def __init__(
        self,
        input_dir: str,
        output_dir: str,
        options: Options,
        drop: Sequence[str] = (),
        *,
        full_band: bool = False,
        overwrite: bool = False,
    ) -> None:
        self.input = resolve_location(input_dir)
        self.output = resolve_location(output_dir)
        self.request = ArchiveRequest(
            input=self.input,
            output=self.output,
            options=options,
            drop=_parse_labels(drop),
            full_band=full_band,
            overwrite=overwrite,
        )
        self.entries: dict[str, Entry] = {}
        self._records: dict[str, state_file.StateRecord] = {}
        self._store = open_store(self.output)
        self._validate_directories()

    @property
    def index(self) -> str:
        return f"{strip_credentials(self.output)}/{INDEX_FILE}"

    def plan_jobs(self, group_by: GroupBy) -> Generator[Entry | Job]:
        """Yield a job for each recording that needs work now, and an entry for each other."""
        with (
            assume_immutable(self.input, ListingCache, except_under=self.output),
            ExitStack() as stack,
        ):
            self._records = state_file.decode_state(self._store.read(STATE_FILE))
            discovered = find_recordings(self.input, output=self.output, known_names=self._records)
            items = group_files(discovered, group_by)
            if not items:
                raise UnreadableRecordingError(
                    f"{strip_credentials(self.input)} holds no recordings. Check the path, and "
                    "that its disk is mounted. Any earlier results and their index are kept."
                )
            write_dataset_descriptions(items, self.input, self.output)
            fs, root = get_filesystem(self.output)
            fs = stack.enter_context(closing(ListingCache(fs))) if is_url(self.output) else fs
            check = partial(self._plan_item, lambda file: fs.exists(f"{root}/{file}"))
            pool = ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS)
            stack.callback(pool.shutdown, cancel_futures=True)
            is_remote = is_url(self.input) or is_url(self.output)
            for entry, job in (pool.map if is_remote else map)(check, items):
                self.entries[entry.item.name] = entry
                yield job or entry

    def record_outcome(self, job: Job, outcome: JobOutcome) -> Entry:
        if outcome.record:
            self._records[job.item.name] = outcome.record
        entry = (
            outcome.record.create_entry(job.item, outcome.state)
            if outcome.record
            else self.entries[job.item.name]
        )
        self.entries[job.item.name] = add_warnings(
            replace(entry, state=outcome.state), *outcome.warnings
        )
        return self.entries[job.item.name]

    def write_index(self, running: Sequence[Job] = ()) -> None:
        running_names = {job.item.name for job in running}
        entries = [
            replace(entry, state="running") if item_name in running_names else entry
            for item_name, entry in self.entries.items()
        ]
        self._store.make_directory()
        self._store.write(STATE_FILE, state_file.encode_state(self._records))
        name = posixpath.basename(strip_credentials(self.input))
        for path, content in index.render_index_files(name, entries).items():
            self._store.write(path, content)

    def _plan_item(self, has_output: Callable[[str], bool], item: Item) -> tuple[Entry, Job | None]:
        """Return an item's entry, and its job if it needs one."""
        if item.fault:
            return Entry(item, "failed", notes=(item.fault,)), None
        inputs = self.request.resolve_inputs(item)
        record = self._records.get(item.name)
        visible_record = record if record and has_output(item.report) else state_file.StateRecord()
        try:
            times = list(map(get_modification_time, inputs))
            sizes = list(map(_get_total_size, inputs))
            input_token = compute_digest(item.files, times, sizes)
            if self._is_up_to_date(item, input_token, visible_record) and all(
                map(has_output, visible_record.cleaned)
            ):
                return visible_record.create_entry(
                    item, "kept" if visible_record.has_other_options else "up to date"
                ), None
        except OSError as error:
            cause = f"{item.name} cannot be read: {error.strerror or type(error).__name__}."
            return add_warnings(visible_record.create_entry(item, "failed"), cause), None
        # A time far in the future comes from a wrong clock, and would block the file indefinitely.
        if any(
            abs(time.time() - modification_time) < MIN_FILE_AGE_SECONDS
            for modification_time in times
        ):
            return visible_record.create_entry(item, "arriving"), None
        job = Job(
            item, sum(sizes), input_token, record, uses_all_workers=sum(sizes) >= MIN_PARALLEL_BYTES
        )
        return visible_record.create_entry(item, "queued"), job

    def _is_up_to_date(self, item: Item, input_token: str, record: state_file.StateRecord) -> bool:
        if not record.cache_key or (record.has_other_options and self.request.overwrite):
            return False
        return record.cache_key == self.request.compute_cache_key(
            item, input_token, self.request.compute_marks_digest(item)
        )

    def _validate_directories(self) -> None:
        (fs, path) = get_filesystem(self.input)
        name = strip_credentials(self.input)
        if not fs.exists(path):
            raise UnreadableRecordingError(f"{name} does not exist. Check the path.")
        if not fs.isdir(path) or is_recording(self.input) or is_result(self.input):
            raise UnreadableRecordingError(
                f"{name} is not a directory of recordings. For one, use `streamica separate`."
            )
        is_occupied = self._store.is_file() or is_result(self.output)
        if is_occupied or is_recording(self.output) or open_store(self.input) == self._store:
            raise UnwritableOutputError(
                f"{self._store} is the input, a recording or a file. "
                "Name a directory for the results; it may lie inside the input."
            )
        if self.request.overwrite:
            return
        for name in (INDEX_FILE, index.TABLE_FILE):
            if (content := self._store.read(name)) and not index.is_generated(name, content):
                raise UnwritableOutputError(
                    f"{self._store}/{name} exists and is not an archive's index. "
                    "Move it elsewhere, name another output, or pass --overwrite."
                )


def _parse_labels(drop: Sequence[str]) -> tuple[str, ...]:
    tokens = parse_selector(drop)
    if any(isinstance(token, int) for token in tokens):
        raise InvalidOptionError(
            "A number means another component in each recording. "
            f"Drop labels ({', '.join(LABELS)}), or '{MARKED}'."
        )
    return tuple(sorted(set(map(str, tokens))))


def _get_total_size(location: str) -> int:
    """A copy that preserves times is detected by its size, if it was seen incomplete."""
    fs, path = get_filesystem(location)
    info = fs.info(path)
    files = fs.find(path, detail=True).values() if info["type"] == "directory" else [info]
    return sum(file["size"] for file in files)
