"""Temporary Zarr copies of inputs that are slow to access at random."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain

import numpy as np

from streamica_storage.errors import StorageError, WriteFailedError
from streamica_storage.files import locations
from streamica_storage.formats.arrays.matrix import MatrixReader
from streamica_storage.recording import Reader, Recording, TiledReader, choose_chunk_length
from streamica_storage.recording.concatenation import ConcatenatedReader
from streamica_storage.recording.fingerprint import compute_digest
from streamica_storage.recording.gap_insertion import RetimedReader


@contextmanager
def stage_recording(recording: Recording, scratch: str | None) -> Iterator[Recording]:
    """Yield an equal recording with fast random access: itself, or a Zarr copy under `scratch`.

    A complete copy there is reused. Without `scratch`, the copy is temporary.
    """
    if not _requires_staging(recording.reader):
        yield recording
        return
    with ExitStack() as stack:
        directory = scratch or stack.enter_context(tempfile.TemporaryDirectory(prefix="streamica-"))
        copy_location = f"{directory}/input-{compute_digest(recording.fingerprint)[:16]}"
        reader = _stage_reader(
            recording.reader, copy_location, _choose_chunk_width(len(recording.channels))
        )
        chunk_samples = (
            reader.chunks[1] if isinstance(reader, MatrixReader) and reader.chunks else 1
        )
        yield replace(recording, reader=reader, chunk_samples=chunk_samples, legacy_view=None)


def _choose_chunk_width(n_channels: int) -> int:
    return min(1 << choose_chunk_length(n_channels).bit_length() - 1, 2**16)


def _requires_staging(reader: Reader) -> bool:
    if isinstance(reader, ConcatenatedReader):
        return any(_requires_staging(section.reader) for section in reader.sections)
    if isinstance(reader, RetimedReader):
        return _requires_staging(reader.reader)
    return isinstance(reader, TiledReader) and reader.requires_staging


def _stage_reader(reader: Reader, location: str, width: int) -> Reader:
    if isinstance(reader, ConcatenatedReader):
        sections = (
            replace(section, reader=_stage_reader(section.reader, f"{location}-{index}", width))
            for index, section in enumerate(reader.sections)
        )
        return ConcatenatedReader(tuple(sections))
    if isinstance(reader, RetimedReader):
        return replace(reader, reader=_stage_reader(reader.reader, location, width))
    if not (isinstance(reader, TiledReader) and reader.requires_staging):
        return reader
    return _open_or_create_copy(reader, location, width)


def _open_or_create_copy(reader: TiledReader, location: str, width: int) -> MatrixReader:
    import zarr

    from streamica_storage.formats.zarr.matrix import ZarrMatrix

    fs, path = locations.get_filesystem(location)
    if not fs.exists(f"{path}/complete"):
        try:
            _copy_tiles(reader, location, width)
        except StorageError:
            raise
        except OSError as error:
            raise WriteFailedError(
                f"A working copy of the input cannot be written to "
                f"{locations.strip_credentials(location)}: {error.strerror or error}. "
                "Make room there, or convert the input to Zarr on a larger disk."
            ) from error
        fs.pipe_file(f"{path}/complete", b"1")
    array = zarr.open_array(locations.open_zarr_store(location, read_only=True), mode="r")
    return MatrixReader(
        ZarrMatrix.from_array(array, location), chunks=(array.chunks[0], array.chunks[1])
    )


def _copy_tiles(reader: TiledReader, location: str, width: int) -> None:
    import zarr

    tiles = reader.iter_tiles()
    first = next(tiles)
    # Chunks are as high as the tiles, so that a store chunked by channel is decoded only once.
    array = zarr.create_array(
        locations.open_zarr_store(location, read_only=False),
        shape=reader.shape,
        chunks=(len(first.values), min(width, reader.shape[1])),
        dtype=first.values.dtype,
        fill_value=np.nan,
        compressors=None,
        overwrite=True,
    ).with_config({"write_empty_chunks": True})
    for tile in chain([first], tiles):
        height, length = tile.values.shape
        array[
            tile.first_channel : tile.first_channel + height, tile.start : tile.start + length
        ] = tile.values
