"""Writing a recording's result, report and cleaned files, with retries after transient errors."""

import errno
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from streamica.api.report import write_report
from streamica.errors import ClusterStartupError, ClusterUnavailableError
from streamica.pipeline.clean import clean_if_outdated, validate_cleaning_request
from streamica.pipeline.execution.settings import Execution
from streamica.pipeline.options import Options
from streamica.pipeline.run import run_pipeline
from streamica_storage.files.locations import strip_credentials
from streamica_storage.formats.writing import Overwrite
from streamica_storage.results.result import Result

RETRY_DELAYS_SECONDS = (2, 20)
_PERMANENT_ERRNOS = (
    errno.EACCES,
    errno.EPERM,
    errno.EROFS,
    errno.ENOTDIR,
    errno.EEXIST,
    errno.ENAMETOOLONG,
)


@dataclass(frozen=True)
class Separated:
    """The locations of the outputs. `fresh` is false if the result was complete already."""

    output: str
    fresh: bool
    report: str | None
    cleaned: tuple[str, ...]


def write_outputs(
    recording: str | list[str],
    output: str,
    options: Options,
    *,
    report: bool,
    index: str,
    drop: Sequence[str],
    cleaned: str | None,
    full_band: bool,
    execution: Execution,
    replaceable: Overwrite | None = None,
    sleep: Callable[[float], None] = time.sleep,
) -> tuple[Result, Separated]:
    files = [recording] if isinstance(recording, str) else recording
    validate_cleaning_request(drop, cleaned, files, output=output, overwrite=execution.overwrite)
    outcome = call_with_retries(partial(run_pipeline, recording, output, options, execution), sleep)
    result = outcome.result
    report_location = None
    written = tuple[str, ...]()
    if report:
        write = partial(write_report, result, index=index)
        report_location = call_with_retries(partial(execution.run_stage, "report", write), sleep)
    if cleaned:
        clean = partial(
            clean_if_outdated,
            result,
            recording,
            drop,
            cleaned,
            execution,
            full_band=full_band,
            replaceable=replaceable,
        )
        written = call_with_retries(partial(execution.run_stage, "clean", clean), sleep)
    location = strip_credentials(str(result.location))
    return result, Separated(location, outcome.was_computed, report_location, written)


def call_with_retries[Value](
    function: Callable[[], Value], sleep: Callable[[float], None]
) -> Value:
    """Retry transient errors only. Prefect's retries would also repeat a refusal, or keep a dead
    client.
    """
    for attempt, seconds in enumerate(RETRY_DELAYS_SECONDS):
        try:
            return function()
        except (OSError, ClusterUnavailableError) as error:
            cause = getattr(error.__cause__ or error, "errno", None)
            # A cluster that was reachable at first may be restarting.
            if (
                isinstance(error, ClusterStartupError) and not attempt
            ) or cause in _PERMANENT_ERRNOS:
                raise
            logging.getLogger("streamica.cluster").warning(
                "%s Trying again in %g s.", error, seconds
            )
        sleep(seconds)
    return function()
