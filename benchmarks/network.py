"""A small cluster on one machine: workers in network namespaces, and S3 at a distance.

Everything lives in a namespace of its own, so nothing listens on the machine's real network.
Kernels may lack netem, so a proxy adds the delay. It also counts what passes.
"""

import asyncio
import os
import re
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

HUB = "10.77.0.1"
_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (\S+) HTTP/1")


def enter_namespace(module: str) -> None:
    """Start the module again in a new network, where this process is the hub."""
    if [name for _, name in socket.if_nameindex() if name == "hub"]:
        return
    setup = (
        "ip link set lo up && ip link add name hub type bridge && "
        f'ip address add {HUB}/24 dev hub && ip link set hub up && exec "$@"'
    )
    again = [sys.executable, "-m", module, *sys.argv[1:]]
    os.execvp("unshare", ["unshare", "--net", "sh", "-c", setup, "sh", *again])


class Proxy:
    """Passes a port of the hub on to another, with half of `delay` in each direction."""

    def __init__(self, port: int, target: int, delay: float) -> None:
        self.counts: Counter[str] = Counter()
        self.requests: list[tuple[float, str]] = []
        self._target = target
        self._delay = delay
        threading.Thread(target=asyncio.run, args=(self._serve(port),), daemon=True).start()

    async def _serve(self, port: int) -> None:
        await (await asyncio.start_server(self._connect, HUB, port)).serve_forever()

    async def _connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target)
            await asyncio.gather(
                self._pass(reader, far_writer, "up"), self._pass(far_reader, writer, "down")
            )

    async def _pass(self, reader: asyncio.StreamReader, to: asyncio.StreamWriter, way: str) -> None:
        later = asyncio.get_running_loop().call_later
        while data := await reader.read(2**20):
            self.counts[way] += len(data)
            if way == "up" and (request := _REQUEST.match(data)):
                self.counts["requests"] += 1
                self.requests.append((time.time(), request[0].decode()))
            later(self._delay / 2, to.write, data)
        later(self._delay, to.close)


@contextmanager
def start_process(*arguments: object) -> Iterator[subprocess.Popen[bytes]]:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, arguments)), **quiet) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def start_object_store(directory: Path, delay: float) -> Iterator[Proxy]:
    """Run SeaweedFS with a bucket called lab, and point this process and its children at it."""
    import s3fs

    directory.mkdir()
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://{HUB}:9000",
        AWS_ACCESS_KEY_ID="benchmark",
        AWS_SECRET_ACCESS_KEY="benchmark",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        NO_PROXY=f"{HUB},127.0.0.1",
        no_proxy=f"{HUB},127.0.0.1",
    )
    options = "-s3", "-ip=127.0.0.1", "-volume.max=50", "-master.volumeSizeLimitMB=256"
    with start_process("weed", "server", f"-dir={directory}", *options):
        _wait_for_port(8333)
        proxy = Proxy(9000, 8333, delay)
        s3fs.S3FileSystem().mkdir("lab")
        yield proxy


@contextmanager
def start_cluster(n_workers: int, delay: float) -> Iterator[tuple[str, int]]:
    """Yield a scheduler's distant address and its process. Each worker has its own namespace."""
    from distributed import Client

    dask = sys.executable, "-m", "dask"
    with ExitStack() as stack:
        scheduler = stack.enter_context(start_process(*dask, "scheduler", "--no-dashboard"))
        _wait_for_port(8786)
        Proxy(8790, 8786, delay)
        for number in range(2, n_workers + 2):
            host = f"{HUB[:-1]}{number}"
            setup = (
                "until ip link set wire up; do sleep 0.1; done; ip link set lo up; "
                f'ip address add {host}/24 dev wire; exec "$@"'
            )
            flags = "--nthreads", 1, "--no-nanny", "--no-dashboard", "--host", host
            worker = *dask, "worker", f"tcp://{HUB}:8790", *flags
            pid = stack.enter_context(
                start_process("unshare", "-n", "sh", "-c", setup, "sh", *worker)
            ).pid
            while os.readlink(f"/proc/{pid}/ns/net") == os.readlink("/proc/self/ns/net"):
                time.sleep(0.05)
            wire = f"ip link add name w{number} master hub up type veth peer name wire netns {pid}"
            subprocess.run(wire.split(), check=True)
        with Client("tcp://127.0.0.1:8786") as client:
            client.wait_for_workers(n_workers, timeout=120)
        yield f"tcp://{HUB}:8790", scheduler.pid


def _wait_for_port(port: int) -> None:
    for _ in range(600):
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.2)
    raise TimeoutError(f"nothing listens on port {port}")
