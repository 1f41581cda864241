"""Errors that stop a run. Each message names the subject, the cause and the remedy."""

from streamica_storage.errors import StorageError


class PipelineError(Exception):
    """A run cannot proceed as requested."""


class UnusableRecordingError(PipelineError):
    """A recording can be read, but not separated."""


class InvalidOptionError(PipelineError, ValueError):
    """An option is invalid, by itself or for this recording."""


class ClusterUnavailableError(PipelineError):
    """A Dask cluster cannot be reached, or cannot do the work."""


class ClusterStartupError(ClusterUnavailableError):
    """A cluster did not respond within the timeout, or its workers cannot run the tasks."""


# Errors whose message is sufficient. Any other error is a bug, and keeps its traceback.
EXPECTED_ERRORS = (PipelineError, StorageError, OSError)


class WorkersDiedError(ClusterUnavailableError):
    """Dask has given up on a task, because every worker that ran it has died."""
