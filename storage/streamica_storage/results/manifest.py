"""A result's root document. It names every array with its shape, and is written last."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from streamica_storage.errors import UnreadableResultError
from streamica_storage.files.stores import Store
from streamica_storage.results.arrays import METADATA_KEY, StoredArray
from streamica_storage.results.variables import FORMAT_VERSION, VARIABLES

STAGING_SUFFIX = ".draft"


def encode_group_metadata(group_attributes: Mapping[str, Any], **extensions: Any) -> bytes:
    group = {"zarr_format": 3, "node_type": "group", "attributes": group_attributes, **extensions}
    return json.dumps(group).encode()


def convert_to_json_types(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `attributes` with Python's numbers, and None for values that are not finite."""
    text = json.dumps(dict(attributes), default=lambda value: value.tolist())
    return dict(json.loads(text, parse_constant=lambda _: None))


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """`is_growing` is true while a run that follows a recording may append to the result."""

    attributes: dict[str, Any]
    sampling_rate: float | None = None
    arrays: Mapping[str, StoredArray] = field(default_factory=dict)
    is_growing: bool = False

    @property
    def run(self) -> str:
        return str(self.attributes["run"])

    def encode(self) -> bytes:
        arrays = {name: [array.shape, array.chunks] for name, array in self.arrays.items()}
        group_attributes = {
            **create_public_attributes(self.attributes, self.sampling_rate),
            "streamica_store": {"growing": self.is_growing, "arrays": arrays},
        }
        metadata = {name: array.create_metadata() for name, array in self.arrays.items()}
        inline = {"kind": "inline", "must_understand": False, "metadata": metadata}
        return encode_group_metadata(group_attributes, consolidated_metadata=inline)


def create_public_attributes(
    attributes: dict[str, Any], sampling_rate: float | None
) -> dict[str, Any]:
    return {"streamica": attributes} | (
        {} if sampling_rate is None else {"sampling_rate": sampling_rate}
    )


def decode_manifest(document: bytes | None, store: Store) -> Manifest | None:
    """Return None unless `document` is the root of a result, whose chunks are in `store`."""
    try:
        group_attributes = json.loads(document or b"")["attributes"]
        attributes = group_attributes["streamica"]
        layout = group_attributes["streamica_store"]
        if attributes["format_version"] not in range(1, FORMAT_VERSION + 1):
            raise UnreadableResultError(
                f"{store} has format {attributes['format_version']}, and this streamica reads "
                f"formats up to {FORMAT_VERSION}. Use the version of streamica that wrote it."
            )
        arrays = {
            name: StoredArray(store, name, tuple(shape), tuple(chunks))
            for name, (shape, chunks) in layout["arrays"].items()
            if name in VARIABLES
        }
        sampling_rate = group_attributes.get("sampling_rate")
        return Manifest(
            attributes=attributes,
            sampling_rate=sampling_rate,
            arrays=arrays,
            is_growing=layout["growing"],
        )
    except ValueError, KeyError, TypeError:
        return None


def read_manifest(store: Store) -> Manifest | None:
    return decode_manifest(store.read(METADATA_KEY), store)
