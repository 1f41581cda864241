"""The user's decisions about components, stored in the result's Zarr group ``marks``."""

import json
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from streamica_storage.errors import UnreadableResultError
from streamica_storage.files.lease import Lease
from streamica_storage.files.stores import PersistentStore, Store
from streamica_storage.results.arrays import METADATA_KEY
from streamica_storage.results.manifest import encode_group_metadata
from streamica_storage.results.result import Result, get_staging_store

LOCK_TIMEOUT_SECONDS = 60.0

_KEY = f"marks/{METADATA_KEY}"
_IN_MEMORY_LOCK = threading.Lock()


@dataclass(frozen=True)
class Marks:
    """Components to drop and to keep, regardless of their labels.

    Attributes
    ----------
    drop, keep : component indices
    stale : whether they belong to an earlier fit, whose indices denote other components. Stale
        marks are shown, and never applied
    reviewed : whether this fit was reviewed, even if nothing was marked
    """

    drop: tuple[int, ...] = ()
    keep: tuple[int, ...] = ()
    stale: bool = False
    reviewed: bool = False


def read_marks(result: Result) -> Marks:
    """Return the marks of this fit, or else the latest of an earlier one."""
    if not (reviews := _read_reviews(result)):
        return Marks()
    current = [review for review in reviews if _belongs_to_fit(review, result)]
    review = (current or reviews)[-1]
    return Marks(review["drop"], review["keep"], stale=not current, reviewed=bool(current))


@contextmanager
def lock_marks(result_store: Store) -> Iterator[None]:
    """Exclude other threads and processes from reading and then replacing a result's marks."""
    if not isinstance(result_store, PersistentStore):
        with _IN_MEMORY_LOCK:
            yield
        return
    # The lock lies beside the result, which a refit renames.
    drafts = get_staging_store(result_store)
    lease = Lease(drafts / "marks", str(result_store), timeout_seconds=LOCK_TIMEOUT_SECONDS)
    try:
        yield
    finally:
        lease.release()
        (drafts / "marks").remove_if_empty()
        drafts.remove_if_empty()


def write_marks(result: Result, *, drop: Iterable[int], keep: Iterable[int]) -> None:
    """Replace the marks of this fit. Those of earlier fits stay on record. Hold `lock_marks`."""
    drop, keep = (tuple(sorted(set(map(int, indices)))) for indices in (drop, keep))
    if set(drop) & set(keep) or not {*drop, *keep} <= set(range(result.sizes["component"])):
        raise ValueError(f"drop {drop} and keep {keep} must be distinct components of the result")
    result.require_current()
    earlier = [review for review in _read_reviews(result) if not _belongs_to_fit(review, result)]
    review = {"run": result.attributes["run"], "fit": result.fit_id, "drop": drop, "keep": keep}
    result.store.write_durably(_KEY, encode_group_metadata({"reviews": [*earlier, review]}))


def _belongs_to_fit(review: dict[str, Any], result: Result) -> bool:
    """Format 1 stored only the run. Any refit of that run writes a later format."""
    if "fit" in review:
        return bool(review["fit"] == result.fit_id)
    return (result.attributes["format_version"], result.attributes["run"]) == (1, review.get("run"))


def _read_reviews(result: Result) -> list[dict[str, Any]]:
    """Return every review, the latest last."""
    document = result.store.read(_KEY)
    try:
        entries = [] if document is None else json.loads(document)["attributes"]["reviews"]
        return [entry | {key: tuple(entry[key]) for key in ("drop", "keep")} for entry in entries]
    except (ValueError, KeyError, TypeError) as error:
        raise UnreadableResultError(
            f"The marks of {result.store} are damaged. Restore {_KEY} from a copy, "
            "or delete it and mark again."
        ) from error
