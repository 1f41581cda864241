"""Errors of reading and writing. Each message names the file, the cause and the remedy."""


class StorageError(Exception):
    """A file cannot be read or written as requested. A retry will not help."""


class UnreadableRecordingError(StorageError):
    """An input is missing, corrupt, ambiguous or holds no signals."""


class InputChangedError(UnreadableRecordingError):
    """An input was modified while a command was reading it."""


class UnreadableResultError(StorageError):
    """A result is missing, unfinished, damaged or of an unknown format."""


class UnwritableOutputError(StorageError):
    """An output exists already, is locked, or has a format that cannot hold the data."""


class ReadFailedError(UnreadableResultError, OSError):
    """The disk or the network failed during a read. A retry may succeed."""


class WriteFailedError(UnwritableOutputError, OSError):
    """The disk or the network failed during a write. A retry may succeed."""


class DamagedCheckpointError(ReadFailedError):
    """A checkpoint is missing or corrupt, so the next attempt must start from the beginning."""
