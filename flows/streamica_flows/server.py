"""The Prefect server that the commands start if none is configured, and its password."""

import os
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from prefect.context import refresh_global_settings_context
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import get_current_settings

from streamica.errors import PipelineError

LOOPBACK_HOST = "127.0.0.1"


@contextmanager
def start_server_unless_configured(port: int | None) -> Iterator[Path | None]:
    """Run Prefect's server on loopback, and yield its password file if it created one.

    Without a `port` it serves only this command, and has no UI. It runs in a thread, so it neither
    outlives the process nor dies first when the process group is signalled.
    """
    if get_current_settings().api.url:
        _apply_settings(read_stored_password())
        yield None
        return
    with _open_listening_socket(port or 0) as listener:
        actual_port = listener.getsockname()[1]
        configured_password = get_current_settings().server.api.auth_string
        file = None if configured_password or port is None else _get_password_path(actual_port)
        password = (
            configured_password.get_secret_value()
            if configured_password
            else _load_or_create_password(file)
            if file
            else _generate_password()
        )
        _configure_client(f"http://{LOOPBACK_HOST}:{actual_port}", password)
        with _run_server(listener, ephemeral=port is None):
            yield file


def read_stored_password() -> dict[Any, str]:
    """Return the setting that authenticates this user's runs to the server of their own `serve`."""
    api = get_current_settings().api
    if api.url and not api.auth_string:
        with suppress(OSError, ValueError):
            if (url := urlsplit(api.url)).hostname in (LOOPBACK_HOST, "localhost") and url.port:
                return {"PREFECT_API_AUTH_STRING": _get_password_path(url.port).read_text().strip()}
    return {}


def _get_password_path(port: int) -> Path:
    return get_current_settings().home / f"streamica-{port}.password"


def _generate_password() -> str:
    return f"admin:{secrets.token_hex(16)}"


def _load_or_create_password(file: Path) -> str:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file.touch(mode=0o600)
    file.chmod(0o600)
    if not file.read_text().strip():
        file.write_text(_generate_password() + "\n")
    return file.read_text().strip()


def _open_listening_socket(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK_HOST, port))
    except OSError as error:
        raise PipelineError(
            f"Port {port} is taken or forbidden. Choose another with --port; or, if a Prefect "
            f"server runs there, set PREFECT_API_URL=http://{LOOPBACK_HOST}:{port}/api to use it."
        ) from error


@contextmanager
def _run_server(listener: socket.socket, *, ephemeral: bool) -> Iterator[None]:
    import uvicorn
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=ephemeral, final=True)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        while not server.started:
            thread.join(0.1)
            if not thread.is_alive():
                raise PipelineError(
                    f"The Prefect server did not start. Check that {get_current_settings().home} "
                    "can be written, or name another directory in PREFECT_HOME."
                )
        yield
    finally:
        APILogWorker.drain_all(timeout=5)
        EventsWorker.drain_all(timeout=5)
        server.should_exit = True
        thread.join(10)


def _configure_client(address: str, password: str) -> None:
    defaults = {
        # Kept in memory, the limit's lease would be lost in a restart.
        "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": (
            "prefect.server.concurrency.lease_storage.filesystem"
        ),
        # Prefect would copy its pages into its own package, which may be read-only.
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(get_current_settings().home / "ui"),
        # The page then works under any name: localhost, or the end of a tunnel.
        "PREFECT_SERVER_UI_API_URL": "/api",
    }
    overrides = {
        "PREFECT_API_URL": f"{address}/api",
        "PREFECT_API_AUTH_STRING": password,
        "PREFECT_SERVER_API_AUTH_STRING": password,
    }
    _apply_settings(defaults | dict(os.environ) | overrides)


def _apply_settings(settings: dict[str, str]) -> None:
    """Set environment variables, which the command's run processes inherit."""
    if settings:
        os.environ.update(settings)
        refresh_global_settings_context()
