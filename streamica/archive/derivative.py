"""The tables and sidecars that an archive writes for a BIDS data set."""

import posixpath
from collections.abc import Callable, Iterable, Sequence

from streamica.archive.items import Item
from streamica.artifacts.selection import select_components
from streamica.decomposition.component_table import create_component_columns
from streamica_storage.formats import derivative, derivative_sidecars
from streamica_storage.formats.table.tsv import encode_tsv
from streamica_storage.results.result import Result


def write_dataset_descriptions(items: Iterable[Item], input_dir: str, output_dir: str) -> None:
    """Declare a derivative for each BIDS data set, before any of its recordings is cleaned."""
    for tree in {item.tree for item in items if item.tree is not None}:
        derivative.write_dataset_description(
            *(posixpath.join(root, tree).rstrip("/") for root in (output_dir, input_dir))
        )


def write_sidecars(
    item: Item,
    input_dir: str,
    output_dir: str,
    result: Result,
    drop: Sequence[str],
    write_file: Callable[[str, bytes], None],
) -> None:
    """Write each file's components table and, if `drop` was removed, its cleaned sidecars."""
    if item.tree is None:
        return
    source, root = (posixpath.join(base, item.tree).rstrip("/") for base in (input_dir, output_dir))
    removed = select_components(result, drop, to="drop").components
    columns = create_component_columns(result)
    columns["status"] = ["bad" if index in removed else "good" for index in columns["component"]]
    table = encode_tsv([list(columns), *zip(*columns.values(), strict=True)])
    for file in item.files:
        if not (relative_path := derivative.get_bids_relative_path(file)):
            continue
        write_file(
            f"{root}/{derivative.make_derived_name(relative_path, 'ica', 'components.tsv')}", table
        )
        if drop:
            description = f"Cleaned of {', '.join(drop)}, with the components {list(removed)}."
            derivative_sidecars.write_cleaned_sidecars(
                source, root, relative_path, write_file, description=description
            )
