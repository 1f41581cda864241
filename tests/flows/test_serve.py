"""Schedules, workers, kills and the UI, on the server that `streamica serve` starts."""

import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest

import streamica
from prefect_server import COMMAND, RARE_CRON, start_command, start_server, wait_until
from streamica_storage.results.result import Result, get_status

NAME = "<b>*night*|.npy"


def test_serve_invalid_schedule_credential_or_port_is_refused(server):
    from prefect.settings import temporary_settings

    from streamica_flows.scheduling import parse_schedule, require_no_credentials
    from streamica_flows.server import start_server_unless_configured

    with pytest.raises(streamica.PipelineError, match="not a valid schedule"):
        parse_schedule("nightly", None)
    with pytest.raises(streamica.PipelineError, match="not a time zone"):
        parse_schedule("0 2 * * *", "Mars/Olympus")
    with pytest.raises(streamica.PipelineError, match=r"^memory://lab was given with a credential"):
        require_no_credentials("memory://ada:secret@lab")
    with (
        temporary_settings(restore_defaults=["PREFECT_API_URL"]),
        pytest.raises(streamica.PipelineError, match="is taken"),
        start_server_unless_configured(httpx.URL(server.address).port),
    ):
        pass


def test_server_requires_password_readable_only_by_owner(served):
    page = httpx.get(f"{served.address}/api/health", headers={"Origin": "http://other.invalid"})

    assert "access-control-allow-origin" not in page.headers
    assert httpx.post(f"{served.address}/api/deployments/filter").status_code == 401
    assert stat.S_IMODE(served.password_file.stat().st_mode) == 0o600


def test_serve_restart_after_kill_marks_crash_and_resumes_schedule(
    served, tmp_path, write_old_file
):
    write_old_file(tmp_path / "ward/a.npy")
    (tmp_path / "out").mkdir()
    os.mkfifo(state_file := tmp_path / "out/streamica-archive.json")  # The run waits here for good.
    with start_server(tmp_path, served.client_environment, "ward", "out") as (process, _):
        ward = served.get_deployment("ward-")
        served.post_request(
            f"deployments/{ward['id']}/schedules", [{"schedule": {"cron": "1 1 29 2 *"}}]
        )
        served.start_run(ward, "killed")
        wait_until(lambda: served.get_run("killed")["tags"])
        for item in [psutil.Process(process.pid), *psutil.Process(process.pid).children(True)]:
            item.kill()
    state_file.unlink()

    with start_server(tmp_path, served.client_environment, "ward", "out", cron="2 2 29 2 *"):
        assert served.wait_for_final_state("killed") == "CRASHED"
        crons = lambda: {s["schedule"]["cron"] for s in served.get_deployment("ward-")["schedules"]}  # noqa: E731
        wait_until(lambda: RARE_CRON not in crons())
        assert crons() == {"1 1 29 2 *", "2 2 29 2 *"}
        served.start_run(ward, "next")
        assert served.wait_for_final_state("next") == "COMPLETED"
    assert ward["global_concurrency_limit"]["limit"] == 1
    assert ward["concurrency_options"]["collision_strategy"] == "CANCEL_NEW"


def test_serve_sigterm_to_process_group_stops_run_and_server(served, tmp_path, write_old_file):
    for number in range(200):
        write_old_file(tmp_path / f"signalled/{number}.npy")
    arguments = "archive", tmp_path / "signalled", tmp_path / "out", "--workers", "1"

    with start_command(
        *arguments, env=served.environment, stderr=subprocess.PIPE, text=True
    ) as process:
        assert "separated" in process.stderr.readline()
        children = psutil.Process(process.pid).children(recursive=True)
        for item in (psutil.Process(process.pid), *children):
            item.send_signal(signal.SIGTERM)
        message = process.communicate(timeout=30)[1]

    assert process.returncode == 128 + signal.SIGTERM
    assert "Traceback" not in message
    assert "leaked" not in message
    # The resource trackers of multiprocessing and loky exit just after their parent.
    assert not psutil.wait_procs(children, timeout=10)[1]
    assert served.get_run("signalled")["state_type"] == "CRASHED"
    assert "queued" in (tmp_path / "out/index.html").read_text()


def test_deployments_run_on_worker_of_external_server(served, tmp_path, write_old_file):
    environment = served.client_environment | {
        "PATH": os.pathsep.join([str(COMMAND.parent), os.environ["PATH"]]),
        "PREFECT_API_AUTH_STRING": served.password,
        "STREAMICA_INPUT": str(write_old_file(tmp_path / "in/a.npy").parent),
        "STREAMICA_OUTPUT": str(tmp_path / "out"),
    }
    where = {"env": environment, "cwd": tmp_path, "check": True, "timeout": 300}

    subprocess.run(["sh", Path(__file__).parents[2] / "deploy/register.sh"], **where)
    served.start_run(served.get_deployment("nightly"), "on a worker")
    worker = "worker", "start", "--pool", "streamica", "--run-once"
    subprocess.run([sys.executable, "-m", "prefect", *worker], **where)

    assert served.wait_for_final_state("on a worker") == "COMPLETED"
    assert get_status(tmp_path / "out/a.npy.zarr")["complete"]


def submit_form(page):
    """The form ignores a click while it validates, and the server may respond with 503."""
    from playwright.sync_api import TimeoutError as BrowserTimeoutError

    try:
        with page.expect_request("**/create_flow_run", timeout=5000) as request:
            page.get_by_role("button", name="Submit").click()
    except BrowserTimeoutError:
        return False
    return request.value.response().ok


@pytest.mark.skipif(not shutil.which("chromium"), reason="install Chromium to test the UI")
def test_ui_form_starts_a_run_that_shows_its_table(served):
    from playwright.sync_api import sync_playwright

    ui = served.address.replace("127.0.0.1", "localhost") + "/v2"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(120_000)
        page.goto(f"{ui}/deployments/deployment/{served.get_deployment('lab-')['id']}/run")
        page.locator("input").fill(served.password)
        page.keyboard.press("Enter")
        page.get_by_label("Run Name").fill("typed by hand")
        highpass = page.get_by_text("Auto is 1 Hz").locator("xpath=following::textarea[1]")
        highpass.fill("0.5")
        page.get_by_label("Select drop").click()
        page.get_by_role("option", name="muscle").click()
        page.keyboard.press("Escape")
        wait_until(lambda: submit_form(page))
        run = served.get_run("typed by hand")
        # The page renews its log only while it sees the run as running, which this one barely is.
        wait_until(lambda: "separated" in str(served.list_resources("logs", run)))
        page.goto(f"{ui}/runs/flow-run/{run['id']}")
        page.get_by_text(f"{NAME}: separated").wait_for()

        assert served.wait_for_final_state("typed by hand") == "COMPLETED"
        assert Result.open(served.directory / f"results/{NAME}.zarr").attributes["highpass"] == 0.5
        assert (served.directory / f"results/cleaned/{NAME}.zarr").exists()
        cards = {card["key"]: card["id"] for card in served.list_resources("artifacts", run)}
        page.goto(f"{ui}/artifacts/artifact/{cards['archive']}")
        assert page.locator("tbody td").first.inner_text() == NAME
