"""The life cycle of an output: lock it, resume or start a run beside it, and commit atomically."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from streamica_storage.errors import (
    DamagedCheckpointError,
    StorageError,
    UnwritableOutputError,
    WriteFailedError,
)
from streamica_storage.files.lease import Lease
from streamica_storage.files.locations import is_url, resolve_location
from streamica_storage.files.stores import LocalStore, MemoryStore, Store, open_store
from streamica_storage.results.arrays import METADATA_KEY, Shape, StoredArray
from streamica_storage.results.commit import (
    CHECKPOINT_DIRECTORY,
    STATE_KEY,
    OutputLayout,
    get_run_directory,
)
from streamica_storage.results.manifest import decode_manifest, encode_group_metadata
from streamica_storage.results.result import Result, find_missing_files
from streamica_storage.results.writer import ResultWriter


class Transaction:
    """The writing of one result. This base class has no output, and keeps the result in memory.

    Attributes
    ----------
    is_complete : the output already holds this run's finished result
    scratch : a location for temporary files that workers can access, which `commit` removes
    """

    def __init__(self, writer: ResultWriter) -> None:
        self.writer = writer
        self.is_complete = False
        self.scratch: str | None = None

    def commit(self) -> Result:
        self.writer.validate_sizes()
        return self.writer.get_result()

    def publish(self) -> None:
        """Show readers all that was appended to a growing result so far, atomically."""

    def discard(self, *, including_resumed: bool = False) -> None:
        """Remove a refused run's files. Work that was resumed, or published, is retained."""


class _OutputTransaction(Transaction):
    """Stages a result beside its output. A growing one moves there when it is first published."""

    def __init__(
        self, location: str, run: str, input_version: str, *, is_growing: bool, in_memory: bool
    ) -> None:
        self._location = location
        self._run = run
        self._is_growing = is_growing
        self._in_memory = in_memory
        self._layout = OutputLayout(open_store(location))
        self._run_directory = get_run_directory(run, input_version)
        self._run_store = self._layout.staging / self._run_directory
        self._store: Store = MemoryStore() if in_memory else self._run_store / "store"
        self._is_resumed = False
        self._lease: Lease | None = None
        self._published_shapes: dict[str, Shape] = {}
        run_store = None if in_memory or is_growing else self._run_store
        super().__init__(
            ResultWriter(
                run,
                store=self._store,
                run_store=run_store,
                location=location,
                is_growing=is_growing,
            )
        )
        self.scratch = None if in_memory else (self._run_store / "scratch").location

    def commit(self) -> Result:
        if self.is_complete:
            return Result.open(self._location)
        staged_arrays = self.writer.get_result().arrays
        self._publish_manifest(is_growing=False)
        self.is_complete = True
        for run_directory in self._layout.list_runs():
            self._layout.remove_run(run_directory)
        result = Result.open(self._location)
        if self._in_memory:
            return replace(result, arrays=staged_arrays, is_published=False)
        return result

    def publish(self) -> None:
        self._publish_manifest(is_growing=True)

    def discard(self, *, including_resumed: bool = False) -> None:
        if self._lease and self._lease.is_held() and (including_resumed or not self._is_resumed):
            self._layout.remove_run(self._run_directory)

    def needs_lock(self, *, overwrite: bool) -> bool:
        """Look without the lock: a refusal then writes nothing, and a result may be read-only."""
        if self._in_memory or self._layout.list_interrupted_commits():
            return True
        self._inspect_output(overwrite=overwrite)
        return not self.is_complete or self._layout.has_leftovers(self._run_directory)

    @contextmanager
    def lock_output(self, *, overwrite: bool) -> Iterator[None]:
        self._lease = lease = Lease(self._layout.staging, str(self._layout.output))
        try:
            self._layout.recover_interrupted_commit()
            self._inspect_output(overwrite=overwrite)
            if not (self._is_published or self._in_memory):
                self._start_or_resume()
            self._store.remove_partial_files()
            try:
                yield
            except DamagedCheckpointError:
                self._invalidate_state()
                raise
            finally:
                with suppress(StorageError):
                    if lease.is_held():
                        self._clean_up()
        finally:
            self._lease = None
            with suppress(StorageError):  # A lock that stays behind expires by itself.
                lease.release()

    @property
    def _is_published(self) -> bool:
        return self._store == self._layout.output

    def _inspect_output(self, *, overwrite: bool) -> None:
        """Continue the result at the output if it is this run's. Else check that it may go."""
        output = self._layout.output
        manifest = self._layout.read_existing_manifest()
        if manifest is None:
            return
        was_growing = CHECKPOINT_DIRECTORY in output.list_names()
        is_same_run = manifest.run == self._run and was_growing == self._is_growing
        if is_same_run and next(find_missing_files(manifest), None) is None:
            self._store = output
            self.writer.resume_from(manifest, output)
            self.is_complete = not self._is_growing
        elif not (is_same_run or overwrite):
            raise UnwritableOutputError(
                f"{output} holds the result of another recording or other options. "
                "Name another output, or replace it with --overwrite."
            )

    def _start_or_resume(self) -> None:
        state = decode_manifest(self._run_store.read(STATE_KEY), self._store)
        self._is_resumed = state is not None and not self._is_growing
        if not self._is_resumed:
            self._layout.remove_run(self._run_directory)
        (self._run_store / "store").make_directory()
        if self._is_growing:
            # Other Zarr readers then skip the directory without a warning.
            self._store.write(f"{CHECKPOINT_DIRECTORY}/{METADATA_KEY}", encode_group_metadata({}))
        elif state:
            self.writer.resume_from(state, self._store)
        else:
            self.writer.save_state()

    def _publish_manifest(self, *, is_growing: bool) -> None:
        assert self._lease, "a transaction must be open to commit or publish"
        self._lease.require_held()
        self.writer.validate_sizes()
        manifest = self.writer.create_manifest(is_growing=is_growing)
        resized_arrays = [
            array
            for name, array in manifest.arrays.items()
            if self._published_shapes.get(name) != array.shape
        ]
        self._store.map_requests(StoredArray.write_metadata, resized_arrays)
        self._published_shapes = {name: array.shape for name, array in manifest.arrays.items()}
        if self._is_published:
            self._store.write(METADATA_KEY, manifest.encode())
            return
        if missing_key := next(find_missing_files(manifest), None):
            self._invalidate_state()
            raise WriteFailedError(
                f"{self._store} has lost {missing_key}. Run the same command again."
            )
        self._store.write(METADATA_KEY, manifest.encode())
        self._layout.read_existing_manifest()  # Raises if other files have appeared at the output.
        self._lease.require_held()
        self._is_resumed = True
        if isinstance(self._store, MemoryStore):
            self._layout.commit_files(self._run_directory, self._store.files)
        else:
            self._layout.commit_run(self._run_directory)
        self._store = self._layout.output
        self.writer.resume_from(manifest, self._store)

    def _invalidate_state(self) -> None:
        """Make the next attempt start anew, because checkpoints refer to work that is lost."""
        self._run_store.remove(STATE_KEY)

    def _clean_up(self) -> None:
        """Leave the run's directory behind only if it holds work to resume."""
        self._layout.recover_interrupted_commit()
        if self._in_memory:
            is_obsolete = self.is_complete
        else:
            has_work = (
                self._is_resumed
                or self.writer.get_result().arrays
                or self._run_store.list_names(CHECKPOINT_DIRECTORY)
                or self._run_store.list_names("scratch")
            )
            is_obsolete = not has_work or self._run_store.read(STATE_KEY) is None
        if is_obsolete:
            self._layout.remove_run(self._run_directory)
        self._layout.release_abandoned_marks_lock()


@contextmanager
def open_transaction(
    output: str | os.PathLike[str] | None,
    *,
    run: str,
    input_version: str = "",
    inputs: Sequence[str] = (),
    overwrite: bool = False,
    is_growing: bool = False,
    in_memory: bool = False,
) -> Iterator[Transaction]:
    """Lock `output`, and yield the new or resumed transaction of the run that `run` identifies.

    Parameters
    ----------
    output : None keeps the result in memory
    input_version : an unfinished run is resumed only if this is unchanged
    inputs : locations that must not be modified
    overwrite : whether another run's result may be replaced, once the new one is complete
    is_growing : the result will be published incrementally, and retains its checkpoints
    in_memory : stage the result in memory, without checkpoints. Its tasks must run in this process
    """
    if output is None:
        yield Transaction(ResultWriter(run))
        return
    location = resolve_location(output)
    layout = OutputLayout(open_store(location))
    layout.validate_location(inputs)
    modes = {"is_growing": is_growing, "in_memory": in_memory}
    transaction = _OutputTransaction(location, run, input_version, **modes)
    if not transaction.needs_lock(overwrite=overwrite):
        layout.staging.remove_if_empty()
        yield transaction
        return
    # What was seen without the lock may have changed.
    transaction = _OutputTransaction(location, run, input_version, **modes)
    parents = [] if is_url(location) else Path(layout.output.location).parents
    new_parents = [LocalStore(str(parent)) for parent in parents if not parent.exists()]
    try:
        with transaction.lock_output(overwrite=overwrite):
            yield transaction
    finally:
        for directory in (layout.staging, *new_parents):
            directory.remove_if_empty()
