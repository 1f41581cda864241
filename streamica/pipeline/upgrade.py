"""Correction of the sources that releases up to 0.2.0 stored while a channel was bad."""

import logging
from collections.abc import Iterator

from streamica.decomposition.bad_channels import get_bad_intervals
from streamica.decomposition.projection import Decomposition
from streamica.preprocess.bad_channels.interpolation import INTERPOLATION_VERSION
from streamica_storage.errors import WriteFailedError
from streamica_storage.formats.dispatch import require_unchanged
from streamica_storage.formats.staging import stage_recording
from streamica_storage.recording import Recording
from streamica_storage.results.amend import amend_result
from streamica_storage.results.arrays import Region, StoredArray, Values
from streamica_storage.results.result import Result

logger = logging.getLogger(__name__)


def recompute_outdated_sources(result: Result, recording: Recording) -> Result:
    """Rewrite the chunks of ``sources`` that rest on an outdated interpolation.

    The unmixing matrices stay as they are, so the marks stay valid.
    """
    array = result.arrays.get("sources")
    is_current = result.metadata.interpolation_version == INTERPOLATION_VERSION
    if is_current or not isinstance(array, StoredArray) or not len(get_bad_intervals(result)):
        return result
    try:
        with stage_recording(recording, None) as staged_recording:
            chunks = _compute_affected_chunks(Decomposition(result, staged_recording), array)
            metadata = {"interpolation_version": INTERPOLATION_VERSION}
            upgraded = amend_result(result, {}, source_chunks=chunks, metadata=metadata)
    except WriteFailedError as error:
        logger.warning(
            f"The sources in {result.store} may hold amplified noise while a channel is bad, "
            f"and cannot be corrected. {error}"
        )
        return result
    logger.warning(
        f"The sources in {result.store} were recomputed where a channel is bad, because an "
        "earlier version could amplify noise there. The fit and the marks are unchanged."
    )
    return upgraded


def _compute_affected_chunks(
    decomposition: Decomposition, array: StoredArray
) -> Iterator[tuple[Region, Values]]:
    intervals = get_bad_intervals(decomposition.result)
    for _, region in array.iter_chunks():
        start = region[1].start
        stop = region[1].stop
        if intervals.select_overlapping(start, stop):
            sources = decomposition.unmix(decomposition.read_signal(start, stop), start)
            require_unchanged(decomposition.recording)
            yield region, sources
