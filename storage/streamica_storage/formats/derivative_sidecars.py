"""The sidecars of a cleaned file in a BIDS derivative, derived from those of its input."""

import json
from collections.abc import Callable
from pathlib import PurePosixPath

from streamica_storage.files.atomic_write import read_file
from streamica_storage.formats.bids import merge_json_sidecars
from streamica_storage.formats.bids_inheritance import find_sidecars
from streamica_storage.formats.derivative import make_cleaned_name, make_derived_name
from streamica_storage.formats.dispatch import open_recording
from streamica_storage.formats.table.tsv import encode_tsv


def write_cleaned_sidecars(
    source: str,
    root: str,
    relative_path: PurePosixPath,
    write_file: Callable[[str, bytes], None],
    *,
    description: str,
) -> None:
    """Write the sidecars under `root` for the file at `relative_path` in the data set `source`."""
    original = f"{source}/{relative_path}"
    cleaned = f"{root}/{make_cleaned_name(relative_path)}"
    sidecar_files = find_sidecars(original)
    datatype = relative_path.name.rpartition("_")[2].partition(".")[0]

    def get_target(ending: str) -> str:
        return f"{root}/{make_derived_name(relative_path, 'clean', ending)}"

    def copy_file(file: str, target: str) -> None:
        if file and (content := read_file(file)):
            write_file(target, content)

    metadata = merge_json_sidecars(sidecar_files.get(f"{datatype}.json", ()))
    metadata |= {"Description": description, "Sources": [f"bids:raw:{relative_path}"]}
    write_file(get_target(f"{datatype}.json"), json.dumps(metadata, indent=2).encode())
    copy_file(sidecar_files.get("channels.tsv", [""])[-1], get_target("channels.tsv"))
    # Positions belong to a session, and keep their names.
    for file in (
        *sidecar_files.get("electrodes.tsv", ())[-1:],
        *sidecar_files.get("coordsystem.json", ()),
    ):
        copy_file(file, root + file.removeprefix(source))
    events = sidecar_files.get("events.tsv", [""])[-1]
    copy_file(events and f"{events.removesuffix('.tsv')}.json", get_target("events.json"))
    if events and (table := read_file(events)):
        write_file(get_target("events.tsv"), _extend_events(table, original, cleaned))


def _extend_events(table: bytes, original: str, cleaned: str) -> bytes:
    """Append the annotations that cleaning added, since readers prefer the table to the file."""
    known = {annotation.text for annotation in open_recording(original).annotations}
    # An earlier run's table must not be read as the cleaned file's own annotations.
    annotations = open_recording(cleaned, with_sidecars=False).annotations
    added = [annotation for annotation in annotations if annotation.text not in known]
    header, *lines = filter(None, table.decode("utf-8-sig", errors="replace").splitlines())
    names = header.split("\t")
    if added and "trial_type" not in names:
        names = [*names, "trial_type"]
        lines = [f"{line}\tn/a" for line in lines]
    for annotation in added:
        cells = {
            "onset": annotation.onset,
            "duration": annotation.duration,
            "trial_type": annotation.text,
        }
        lines.append(encode_tsv([[cells.get(name) for name in names]]).decode().rstrip("\n"))
    return "".join(f"{line}\n" for line in ["\t".join(names), *lines]).encode()
