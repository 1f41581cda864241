"""The layout of an output and its staging directory, and the atomic replacement of one by the
other.

    out.zarr/                   the result
    out.zarr.draft/
        lock-1                  see `lease`
        run-<hash>/             one for each run, so that a stray task harms no other run
            store/              the unfinished result
            checkpoints/  scratch/  state.json
            ready               the store is complete: any later run finishes the commit
            old/                the result that is being replaced
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from importlib.metadata import version

from streamica_storage.errors import UnwritableOutputError
from streamica_storage.files.atomic_write import require_disjoint
from streamica_storage.files.stores import PARTIAL_SUFFIX, LocalStore, ObjectStore, PersistentStore
from streamica_storage.recording.fingerprint import compute_digest
from streamica_storage.results.arrays import METADATA_KEY
from streamica_storage.results.manifest import Manifest, read_manifest
from streamica_storage.results.marks import lock_marks
from streamica_storage.results.result import RUN_PREFIX, get_staging_store
from streamica_storage.results.variables import VARIABLES

CHECKPOINT_DIRECTORY = "checkpoints"
STATE_KEY = "state.json"
VERSION = version("streamica")
_READY_KEY = "ready"


@dataclass(frozen=True)
class OutputLayout:
    output: PersistentStore

    @property
    def staging(self) -> PersistentStore:
        return get_staging_store(self.output)

    def list_runs(self) -> set[str]:
        return {name for name in self.staging.list_names() if name.startswith(RUN_PREFIX)}

    def has_leftovers(self, run: str) -> bool:
        """Whether a run was killed during its cleanup, after its result was committed."""
        runs = self.list_runs()
        return run in runs or (not runs and bool(self.staging.list_names()))

    def validate_location(self, inputs: Sequence[str]) -> None:
        """Refuse an output that cannot have a staging directory beside it, or that overlaps an
        input.
        """
        if self.output.is_root():
            raise UnwritableOutputError(
                f"{self.output} is a whole disk or bucket. Name a new directory inside it."
            )
        for store in (self.output, self.staging):
            require_disjoint(store.location, inputs)

    def read_existing_manifest(self) -> Manifest | None:
        """Return the manifest of the result at the output. Raise if anything else is there."""
        manifest = read_manifest(self.output)
        if manifest is None and self._is_occupied() and not self.list_interrupted_commits():
            raise UnwritableOutputError(
                f"{self.output} exists and is not a result, so it is never replaced. "
                "Name another output."
            )
        return manifest

    def commit_run(self, run: str) -> None:
        """Replace the output with a run's complete store."""
        (self.staging / run).write(_READY_KEY)
        self._replace_output(run)

    def commit_files(self, run: str, files: Mapping[str, bytes]) -> None:
        """Replace the output with files from memory. An empty object store prefix is written
        directly.
        """
        run_store = self.staging / run
        if isinstance(self.output, LocalStore) or self.output.list_names():
            run_store.remove("store")
            (run_store / "store").write_all(files)
            return self.commit_run(run)
        run_store.write(_READY_KEY)
        self.output.write_all({key: files[key] for key in files if key != METADATA_KEY})
        return self.output.write(METADATA_KEY, files[METADATA_KEY])

    def recover_interrupted_commit(self) -> None:
        """Finish each commit that was interrupted."""
        for run in self.list_interrupted_commits():
            self._replace_output(run)

    def release_abandoned_marks_lock(self) -> None:
        if "marks" in self.staging.list_names():
            with lock_marks(self.output):
                pass

    def remove_run(self, run: str) -> None:
        """Remove the state first, since it is what validates the other files after a kill."""
        self.staging.remove(f"{run}/{STATE_KEY}")
        self.staging.remove(run)

    def _is_occupied(self) -> bool:
        """On S3, an interrupted refit of release 0.2.0 left only the groups that outlive a fit."""
        names = self.output.list_names()
        if names and names <= {"marks", "cleaned"}:
            return not all(self.output.read(f"{name}/{METADATA_KEY}") for name in names)
        return bool(names) or self.output.is_file()

    def list_interrupted_commits(self) -> list[str]:
        ready = [
            run for run in self.list_runs() if self.staging.read(f"{run}/{_READY_KEY}") is not None
        ]
        if ready and read_manifest(self.output) is None:
            # Only an object store is left partially written. Anything else was put there later.
            is_partially_written = (
                isinstance(self.output, ObjectStore) and self.output.read(METADATA_KEY) is None
            )
            return ready if is_partially_written or not self._is_occupied() else []
        return ready

    def _replace_output(self, run: str) -> None:
        run_store = self.staging / run
        output = self.output
        if isinstance(run_store, LocalStore) and isinstance(output, LocalStore):
            # A concurrent call of `mark` must not see the new result without the earlier marks.
            with lock_marks(output) if output.list_names() else nullcontext():
                _rename_into_place(run_store, output)
        elif isinstance(run_store, ObjectStore) and isinstance(output, ObjectStore):
            _copy_into_place(run_store / "store", output)
        run_store.remove(STATE_KEY)
        run_store.remove(_READY_KEY)


def get_run_directory(run: str, input_version: str) -> str:
    """Each version has its own directory, since checkpoints are not compatible between versions."""
    return RUN_PREFIX + compute_digest(run, input_version, VERSION)[:16]


def _is_owned_by_fit(name: str) -> bool:
    """The marks, and any other files that a user keeps in a result's directory, outlive a refit."""
    return (
        name in VARIABLES
        or name in (METADATA_KEY, CHECKPOINT_DIRECTORY)
        or name.endswith(PARTIAL_SUFFIX)
    )


def _rename_into_place(run_store: LocalStore, output: LocalStore) -> None:
    store = run_store / "store"
    old = run_store / "old"
    if store.list_names():
        output.remove_if_empty()
        if output.list_names():
            store.sync_files()  # A power cut must not cost both the old result and the new.
            run_store.remove("old")
            output.rename_to(old)
        store.rename_to(output)
    for name in old.list_names() - output.list_names():
        if output.list_names() and not _is_owned_by_fit(name):
            (old / name).rename_to(output / name)
    run_store.remove("old")


def _copy_into_place(store: ObjectStore, output: ObjectStore) -> None:
    """Without a store, the commit was from memory, and its partial output is removed."""
    if store.read(METADATA_KEY):
        _remove_fit_files(output)
        store.copy_to(output, last=METADATA_KEY)
    elif output.read(METADATA_KEY) is None:
        _remove_fit_files(output)


def _remove_fit_files(output: PersistentStore) -> None:
    """Remove the root first, so that a mixture of two runs never opens as a result."""
    owned_names = set(filter(_is_owned_by_fit, output.list_names()))
    if METADATA_KEY in owned_names:
        output.remove(METADATA_KEY)
    output.map_requests(output.remove, owned_names - {METADATA_KEY})
