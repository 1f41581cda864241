"""The ``streamica`` command."""

import atexit
import gc
import logging
import signal
import sys


def main() -> None:
    """Run a command. An error in the input or the environment is one line, with no traceback."""
    # Imports create many long-lived objects, on which the garbage collector would spend 0.4 s.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from streamica.cli.app import app
    from streamica.cli.common import WarningHandler, console
    from streamica.errors import PipelineError
    from streamica_flows import settings
    from streamica_storage.errors import StorageError

    settings.apply_defaults()
    logging.getLogger("streamica").addHandler(WarningHandler(logging.WARNING))
    logging.getLogger("streamica").propagate = False
    # A batch system's SIGTERM then unwinds as Ctrl-C does, and the lock is released.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except (PipelineError, StorageError, OSError) as error:
        console.print(f"Error: {error}", style="red")
        sys.exit(1)
