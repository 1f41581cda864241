"""A running `streamica serve`, and its server's API."""

import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

COMMAND = Path(sys.executable).with_name("streamica")
RARE_CRON = "0 0 29 2 *"


def wait_until(probe):
    """The server records tasks and logs a moment after they happen."""
    deadline = time.monotonic() + 120
    while not (value := probe()):
        assert time.monotonic() < deadline
        time.sleep(0.3)
    return value


@contextmanager
def start_command(*arguments, **options):
    """Yield a command that leads a group of processes, and leave none of them behind."""
    with subprocess.Popen([COMMAND, *arguments], start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def start_server(directory, environment, *arguments, cron=RARE_CRON):
    """Yield the process, and what it has said."""
    log = directory / f"{uuid.uuid4().hex}.log"
    options = {"cwd": directory, "env": environment}
    with (
        log.open("w") as file,
        start_command(
            "serve", *arguments, "--cron", cron, stdout=file, stderr=file, **options
        ) as process,
    ):
        wait_until(lambda: "Results" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        yield process, log.read_text()


@dataclass
class Server:
    address: str
    password_file: Path
    directory: Path
    environment: dict[str, str]

    @property
    def password(self):
        return self.password_file.read_text().strip()

    @property
    def client_environment(self):
        return self.environment | {"PREFECT_API_URL": f"{self.address}/api"}

    def post_request(self, path, json=None, **body):
        auth = tuple(self.password.split(":"))
        url = f"{self.address}/api/{path}"

        def post_request():
            """The server responds with 503 while its SQLite database is locked."""
            response = httpx.post(url, json=json or body, auth=auth, timeout=60)
            return response if response.status_code != 503 else None

        return wait_until(post_request).raise_for_status().json()

    def get_run(self, name):
        chosen = {"name": {"any_": [name]}}
        return self.post_request("flow_runs/filter", flow_runs=chosen, sort="START_TIME_DESC")[0]

    def get_deployment(self, name):
        named = {"name": {"like_": name}}
        return wait_until(lambda: self.post_request("deployments/filter", deployments=named))[0]

    def start_run(self, deployment, name, **parameters):
        path = f"deployments/{deployment['id']}/create_flow_run"
        return self.post_request(
            path, name=name, parameters=parameters, state={"type": "SCHEDULED"}
        )

    def wait_for_final_state(self, name):
        ends = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
        wait_until(lambda: self.get_run(name)["state_type"] in ends)
        return self.get_run(name)["state_type"]

    def list_resources(self, resource, run):
        if resource == "logs":
            return self.post_request("logs/filter", logs={"flow_run_id": {"any_": [run["id"]]}})
        return self.post_request(f"{resource}/filter", flow_runs={"id": {"any_": [run["id"]]}})

    def cancel_run(self, name):
        """This is what the UI's button sends."""
        self._set_state(name, type="CANCELLING")

    def pause_run(self, name):
        """And this is what Pause sends."""
        self._set_state(
            name, type="PAUSED", name="Suspended", state_details={"pause_reschedule": True}
        )

    def run_command(self, *arguments, url=None):
        environment = self.client_environment | ({"PREFECT_API_URL": url} if url else {})
        return subprocess.run(
            [COMMAND, *arguments], env=environment, capture_output=True, text=True
        )

    def _set_state(self, run, /, **state):
        self.post_request(f"flow_runs/{self.get_run(run)['id']}/set_state", state=state, force=True)
