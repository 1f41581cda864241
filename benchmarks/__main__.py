"""Run benchmarks, and print their tables: python -m benchmarks [NAME...]. Use an idle machine."""

import subprocess
import sys

NAMES = (
    "speed",
    "iteration",
    "scale",
    "wide",
    "long",
    "tracking",
    "changes",
    "accuracy",
    "reliability",
    "papers",
)
SLOW = ("cleaning", "labels", "readers", "plumbing", "driver", "archive", "remote")

if unknown := set(sys.argv[1:]) - {*NAMES, *SLOW}:
    sys.exit(f"There is no benchmark {unknown.pop()}. Choose from {', '.join(NAMES + SLOW)}.")
for name in sys.argv[1:] or NAMES:
    # A process for each, so that none inherits another's memory or thread pools.
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
