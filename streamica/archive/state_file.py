"""The state of each recording of an archive, from which a run plans without opening any.

If it is lost, nothing is refitted, since a result stores its own input and options.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from streamica.archive.entries import Entry, State
from streamica.archive.items import Item

# The stored columns, and the field of `Entry` that each fills. Those fields are public names.
_ENTRY_FIELDS = [
    *("notes", "remarks", "summary", "labels", "reviewed", "cleaned", "files", "fit", "seconds"),
    *("n_channels", "n_components", "n_artifacts", "bad_channels", "share", "maps", "map_labels"),
]


class StateRecord(NamedTuple):
    """The state of one recording after a run. It is stored as a list, so fields must keep their
    order.

    Attributes
    ----------
    cache_key : a digest of all that the outputs depend on
    has_other_options : the result was retained, with other options than that run requested
    cleaned : the cleaned files, relative to the output, as `drop` and `full_band` made them
    entry_fields : the fields of its `Entry`
    output_hashes : of the files that were written; None if a release up to 0.2.0 wrote the record
    """

    cache_key: str = ""
    has_other_options: bool = False
    cleaned: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    full_band: bool = False
    entry_fields: tuple[Any, ...] = ()
    output_hashes: tuple[str, ...] | None = None

    def create_entry(self, item: Item, state: State) -> Entry:
        return Entry(item, state, **dict(zip(_ENTRY_FIELDS, self.entry_fields, strict=False)))


def get_entry_fields(entry: Entry) -> tuple[Any, ...]:
    return tuple(getattr(entry, name) for name in _ENTRY_FIELDS)


def encode_state(records: Mapping[str, StateRecord]) -> bytes:
    return json.dumps({"facts": _ENTRY_FIELDS, "recordings": records}).encode()


def decode_state(document: bytes | None) -> dict[str, StateRecord]:
    """A damaged file is empty. With other columns, no record has a valid `cache_key`."""
    with suppress(ValueError, TypeError, KeyError, AttributeError):
        state = json.loads(document or b"")
        records = {
            name: StateRecord(*_convert_to_tuples(record))
            for name, record in state["recordings"].items()
        }
        if state["facts"] == _ENTRY_FIELDS:
            return records
        return {
            name: record._replace(cache_key="", entry_fields=()) for name, record in records.items()
        }
    return {}


def _convert_to_tuples(values: list[Any]) -> tuple[Any, ...]:
    return tuple([_convert_to_tuples(value) if type(value) is list else value for value in values])
