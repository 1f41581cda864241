"""Replacing small variables of a finished result, such as its labels."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from streamica_storage.errors import UnwritableOutputError
from streamica_storage.files.lease import Lease
from streamica_storage.files.stores import PersistentStore
from streamica_storage.results.arrays import (
    METADATA_KEY,
    MemoryArray,
    Region,
    StoredArray,
    Values,
    cast_values,
    choose_chunks,
    normalize_region,
)
from streamica_storage.results.manifest import read_manifest
from streamica_storage.results.result import Result, get_staging_store


def amend_result(
    result: Result,
    variables: Mapping[str, ArrayLike],
    *,
    source_chunks: Iterable[tuple[Region, Values]] = (),
    metadata: Mapping[str, Any] | None = None,
) -> Result:
    """Return the result with these variables replaced. Repeating an interrupted call repairs it.

    Parameters
    ----------
    source_chunks, metadata : whole chunks of ``sources`` and attributes to replace, if it is stored
    """
    values = {name: cast_values(name, new_values) for name, new_values in variables.items()}
    store = result.store
    if not isinstance(store, PersistentStore):
        return replace(
            result,
            arrays={
                **result.arrays,
                **{key: MemoryArray(new_array) for key, new_array in values.items()},
            },
        )
    lease = Lease(get_staging_store(store), str(store))
    try:
        result.require_current()
        if not (manifest := read_manifest(store)):
            raise UnwritableOutputError(f"{store} is no longer a result. Separate it again.")
        arrays = dict(manifest.arrays)
        for name, array in values.items():
            chunks = choose_chunks(name, array, is_appendable=False)
            arrays[name] = stored = StoredArray(store, name, array.shape, chunks)
            stored.write(normalize_region((), array.shape), array)
            stored.write_metadata()
        for region, chunk in source_chunks:
            arrays["sources"].write(region, chunk)
        amended = replace(
            manifest, arrays=arrays, attributes=manifest.attributes | dict(metadata or {})
        )
        store.write(METADATA_KEY, amended.encode())
    finally:
        lease.release()
        get_staging_store(store).remove_if_empty()
    return Result.open(str(result.location))
