"""Default Prefect settings for streamica's runs. The user's own settings take precedence."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

DEFAULT_SETTINGS = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_SERVER_EPHEMERAL_ENABLED": "true",
    "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "300",
    # Written one by one, the tasks' states cost the server as much as a short recording's fit.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "200",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "2",
    # No page in the user's browser may call a local server but its own.
    "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": "http://127.0.0.1",
}


def apply_defaults() -> None:
    """Set the defaults permanently, as the command does before it imports Prefect."""
    os.environ.update(DEFAULT_SETTINGS | os.environ)
    # Parts of Prefect treat an empty URL as unset, and others send their events to it.
    if os.environ.get("PREFECT_API_URL") == "":
        del os.environ["PREFECT_API_URL"]


@contextmanager
def apply_defaults_temporarily(
    names: tuple[str, ...] = tuple(DEFAULT_SETTINGS),
) -> Iterator[dict[str, str]]:
    """Set defaults in the user's process for the duration of the block. Yield those that were
    unset.
    """
    unset = {name: DEFAULT_SETTINGS[name] for name in names if name not in os.environ}
    os.environ.update(unset)
    try:
        yield unset
    finally:
        for name in unset:
            os.environ.pop(name, None)
