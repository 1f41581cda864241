"""Intermediate results, stored by name so that an interrupted run can resume."""

import io
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, get_type_hints
from urllib.parse import quote, unquote
from zipfile import BadZipFile

import numpy as np

from streamica_storage.errors import DamagedCheckpointError
from streamica_storage.files.stores import Store
from streamica_storage.results.commit import CHECKPOINT_DIRECTORY

_SUFFIX = ".npz"
_get_field_types = cache(get_type_hints)


class CheckpointStore:
    """Stores dataclasses of arrays, scalars and other such dataclasses. Any worker may use it.

    Each checkpoint is one ``.npz`` file, which has checksums.

    Attributes
    ----------
    existing_names : the checkpoints that were there when this object was created
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self.existing_names = {
            unquote(file.removesuffix(_SUFFIX))
            for file in store.list_names(CHECKPOINT_DIRECTORY)
            if file.endswith(_SUFFIX)
        }

    def save(self, name: str, record: Any) -> None:
        file = io.BytesIO()
        np.savez(file, allow_pickle=False, **_flatten_record(record, ""))
        self._store.write(_get_key(name), file.getvalue())

    def load[Record](self, name: str, record_type: type[Record]) -> Record:
        content = io.BytesIO(self._store.read(_get_key(name)) or b"")
        try:
            arrays = dict(np.load(content))
        except (BadZipFile, EOFError, ValueError) as error:
            self.remove(name)
            raise DamagedCheckpointError(
                f"The checkpoint '{name}' in {self._store} is missing or damaged. "
                "Run the same command again to redo the work."
            ) from error
        record: Record = _build_record(record_type, arrays, "")
        return record

    def load_or_compute[Record](
        self, name: str, record_type: type[Record], compute: Callable[[], Record]
    ) -> Record:
        """Load an existing checkpoint, or else compute and save it."""
        if name in self.existing_names:
            return self.load(name, record_type)
        record = compute()
        self.save(name, record)
        return record

    def remove(self, name: str) -> None:
        self._store.remove(_get_key(name))


def _get_key(name: str) -> str:
    return f"{CHECKPOINT_DIRECTORY}/{quote(name, safe='')}{_SUFFIX}"


def _flatten_record(record: Any, prefix: str) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    for field in fields(record):
        key = prefix + field.name
        value = getattr(record, field.name)
        arrays |= _flatten_record(value, f"{key}.") if is_dataclass(value) else {key: value}
    return arrays


def _build_record(record_type: Any, arrays: dict[str, Any], prefix: str) -> Any:
    values = {}
    for name, field_type in _get_field_types(record_type).items():
        key = prefix + name
        if is_dataclass(field_type):
            values[name] = _build_record(field_type, arrays, f"{key}.")
        else:
            values[name] = arrays[key] if arrays[key].ndim else arrays[key].item()
    return record_type(**values)
