"""A miniature run, which uses the result store as the pipeline does."""

from dataclasses import dataclass

import numpy as np

from streamica_storage.errors import UnreadableResultError
from streamica_storage.results.result import Result
from streamica_storage.results.transaction import open_transaction

N_SAMPLES = 10
CHUNK = 4


@dataclass
class Position:
    sample: int


def create_sources(run):
    return np.random.default_rng(list(run.encode())).normal(size=(2, N_SAMPLES)).astype("float32")


def write_small_result(writer, run):
    """Return the chunks that were written, which are those that no earlier attempt finished."""
    writer.create_variable("sources", (2, N_SAMPLES), (2, CHUNK))
    starts = [
        start
        for start in range(0, N_SAMPLES, CHUNK)
        if f"{start}" not in writer.open_checkpoints().existing_names
    ]
    for start in starts:
        index = (slice(None), slice(start, start + CHUNK))
        writer.write_region("sources", index, create_sources(run)[index])
        writer.open_checkpoints().save(f"{start}", Position(start))
    writer.write_variables(
        {"label": [run, ""], "jumps": [], "mean_unmixing": create_sources(run)[:, :2]}
    )
    writer.set_attributes({"n_samples": N_SAMPLES}, sampling_rate=2.0)
    return starts


def run_small(output, run="first", **options):
    with open_transaction(output, run=run, **options) as transaction:
        if not transaction.is_complete:
            write_small_result(transaction.writer, run)
        return transaction.commit()


def open_if_published(output):
    try:
        return Result.open(output)
    except UnreadableResultError:
        return None


def is_consistent(result):
    """Whether every value is that of the run which the result claims to be."""
    run = result.attributes["run"]
    return np.array_equal(result["sources"], create_sources(run)) and result["label"][0] == run


def run_small_growing(output, run="first"):
    """Publishes three samples at a time, so that most appends end inside a chunk."""
    with open_transaction(output, run=run, is_growing=True) as transaction:
        done = transaction.writer.get_result().attributes.get("n_samples", 0)
        if done:
            assert transaction.writer.open_checkpoints().load(f"at {done}", Position).sample == done
        for start in range(done, N_SAMPLES, 3):
            stop = min(start + 3, N_SAMPLES)
            transaction.writer.append_variables(
                {"sources": create_sources(run)[:, start:stop]}, "time"
            )
            transaction.writer.append_variables({"block_start": [start]}, "block")
            transaction.writer.open_checkpoints().save(f"at {stop}", Position(stop))
            transaction.writer.update_attributes({"n_samples": stop})
            transaction.publish()
            transaction.writer.open_checkpoints().remove(f"at {start}")
