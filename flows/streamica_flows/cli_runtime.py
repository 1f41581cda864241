"""The runtime for a flow that a command starts, which prints its own output."""

import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx
from prefect.client.orchestration import get_client
from prefect.exceptions import CancelledRun
from prefect.logging.handlers import PrefectConsoleHandler
from prefect.settings import get_current_settings

from streamica.errors import PipelineError
from streamica.pipeline.execution.runner import Progress
from streamica_flows.recording import CallerContext, caller_context
from streamica_flows.server import start_server_unless_configured
from streamica_storage.files.locations import strip_credentials

TERMINATION_GRACE_SECONDS = 8.0


@contextmanager
def run_in_foreground(progress: Progress | None = None) -> Iterator[None]:
    """Send Prefect's log only to the UI, and convert its errors to `PipelineError`."""
    for handler in logging.getLogger().handlers:
        if isinstance(handler, PrefectConsoleHandler):
            handler.setLevel(logging.CRITICAL)
    token = caller_context.set(CallerContext(progress))
    try:
        with start_server_unless_configured(port=None), _enforce_termination_timeout():
            require_server()
            yield
    except CancelledRun as cancellation:
        raise PipelineError(str(cancellation)) from None
    except httpx.HTTPError as error:
        raise _create_connection_error(error) from error
    finally:
        caller_context.reset(token)


@contextmanager
def _enforce_termination_timeout() -> Iterator[None]:
    """Exit soon after SIGTERM, even if a task is long or the server has received the signal too."""
    receiver, sender = socket.socketpair()

    def wait_for_sigterm() -> None:
        with receiver:
            while signal_numbers := receiver.recv(64):
                if signal.SIGTERM in signal_numbers:
                    time.sleep(TERMINATION_GRACE_SECONDS)
                    os._exit(128 + signal.SIGTERM)

    sender.setblocking(False)
    previous_fd = signal.set_wakeup_fd(sender.fileno())
    threading.Thread(target=wait_for_sigterm, daemon=True).start()
    with sender:
        try:
            yield
        finally:
            signal.set_wakeup_fd(previous_fd)


def require_server() -> None:
    """Raise unless the Prefect server responds."""
    try:
        with get_client(sync_client=True) as client:
            client.api_version()
    except (httpx.HTTPError, httpx.InvalidURL, RuntimeError, ValueError) as error:
        raise _create_connection_error(error) from error


def _create_connection_error(error: Exception) -> PipelineError:
    status_text = isinstance(error, httpx.HTTPStatusError) and error.response.reason_phrase
    cause = (status_text or str(error) or type(error).__name__).splitlines()[0].rstrip(".")
    url = strip_credentials(str(get_current_settings().api.url))
    return PipelineError(
        f"The Prefect server at {url} cannot be used: {cause}. Start it, check its address and "
        "password, or unset PREFECT_API_URL to do without it."
    )
