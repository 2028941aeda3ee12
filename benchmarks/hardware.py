"""python -m benchmarks.hardware: one visit to a GPU, of at most eight minutes, shows everything.

Each step is a process of its own, so that a crash or a hang costs that step alone.
"""

from __future__ import annotations

import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from benchmarks import manual, records
from gpu_nestcv.backend import NoGpuError

Step = tuple[str, list[str], float]  # a name, arguments for Python, and the most seconds

_SECONDS = 465


def steps(*recording: str) -> list[Step]:
    """The most telling come first."""
    race = ["-m", "benchmarks", "--device", "cuda", *recording, "--peers", "--only"]
    # -P keeps the checkout's own `kernels` folder off the path.
    tests = ["-P", "-m", "pytest", "-q", "-m", "gpu", "--tb=short"]
    return [
        ("doctor", ["-m", "gpu_nestcv.cli", "doctor"], 45),
        ("tests", tests, 150),
        ("gpu-svm", [*race, "gpu-svm"], 150),
        ("gpu-forest", [*race, "gpu-forest"], 150),
        ("ridge", [*race, "ridge"], 70),
        ("neighbors", [*race, "neighbors"], 70),
        ("logistic", [*race, "logistic"], 70),
        ("all-gpus", [*race, "all-gpus"], 90),
    ]


def run_steps(some: Sequence[Step], seconds: float) -> Iterator[tuple[str, dict[str, object]]]:
    deadline = time.monotonic() + seconds
    for name, arguments, most in some:
        print(f"== {name}", flush=True)
        started = time.monotonic()
        if started >= deadline:
            yield name, {"failed": "no time was left"}
            continue
        process = psutil.Popen([sys.executable, *arguments], cwd=Path(__file__).parents[1])
        try:
            status = process.wait(min(most, deadline - started))
        except (psutil.TimeoutExpired, subprocess.TimeoutExpired):
            for member in [*process.children(recursive=True), process]:
                member.kill()
            process.wait()
            yield name, {"failed": "it ran out of time"}
        else:
            took = time.monotonic() - started
            yield name, {"failed": f"exit status {int(status)}"} if status else {"seconds": took}


def main() -> int:
    try:
        gpu = records.gpu_name()
    except NoGpuError as error:
        raise SystemExit(str(error)) from None
    name = re.sub(r"[^a-z0-9]+", "-", gpu.lower()).strip("-")
    outcomes = {}
    for step, outcome in run_steps(steps("--record", name), _SECONDS):
        outcomes[step] = outcome
        records.enter(name, gpu, "tests", step, outcome)
    manual.write()
    for step, outcome in outcomes.items():
        print(f"{step:<12}{outcome.get('failed', 'passed')}")
    return int(any("failed" in outcome for outcome in outcomes.values()))


if __name__ == "__main__":
    raise SystemExit(main())
