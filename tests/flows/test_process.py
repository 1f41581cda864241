"""A flow that a user's script calls."""

import subprocess
import sys

SCRIPT = """
import logging, os, signal, sys
import psutil

def get_process_state():
    return dict(os.environ), signal.getsignal(signal.SIGTERM), signal.set_wakeup_fd(-1)

before = get_process_state()
from streamica_flows import separate_archive
assert get_process_state() == before

error = OSError("the user's own")
record = logging.LogRecord("", logging.ERROR, "", 0, "", (), (OSError, error, None))
assert logging.getLogger("prefect.flow_runs").filter(record) and record.exc_info

# No `if __name__ == "__main__"`: the worker processes do not run the script again.
(entry,) = separate_archive("in", "out")
assert entry.state == "separated"
assert get_process_state() == before

children = psutil.Process().children()
(server,) = (child for child in children if "resource_tracker" not in " ".join(child.cmdline()))
assert server.environ()["PREFECT_SERVER_ANALYTICS_ENABLED"].lower() == "false"
assert server.environ()["DO_NOT_TRACK"] == "1"
"""


def test_flow_in_script_restores_process_state_and_sends_no_analytics(
    served, tmp_path, write_old_file
):
    write_old_file(tmp_path / "in/a.npy")
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = {k: v for k, v in served.environment.items() if k != "DO_NOT_TRACK"}
    # Should the defaults ever fail to hold, a report would go no further than our own server.
    environment |= {"HTTPS_PROXY": served.address, "https_proxy": served.address}

    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=environment, check=True)
