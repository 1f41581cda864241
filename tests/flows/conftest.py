import os
import re
from pathlib import Path

import pytest

from prefect_server import Server, start_server


@pytest.fixture(scope="session")
def served(tmp_path_factory, write_old_file):
    """One real server for all tests: the one that `streamica serve` starts."""
    directory = tmp_path_factory.mktemp("served")
    write_old_file(directory / "lab/<b>*night*|.npy")
    environment = {name: value for name, value in os.environ.items() if "PREFECT" not in name}
    environment["PREFECT_HOME"] = str(directory / "home")
    environment["PREFECT_RUNNER_POLL_FREQUENCY"] = "1"
    with start_server(directory, environment, "lab", "results", "--rate", "100", "--port", "0") as (
        _,
        message,
    ):
        address, file = re.search(r"Prefect UI +(\S+)\s+Password +in (\S+)", message).groups()
        yield Server(address, Path(file), directory, environment)


@pytest.fixture
def server(served):
    """The same, with this process's flows pointed at it. They find its password by themselves."""
    from prefect.settings import temporary_settings

    home = served.environment["PREFECT_HOME"]
    with temporary_settings({"PREFECT_API_URL": f"{served.address}/api", "PREFECT_HOME": home}):
        yield served
