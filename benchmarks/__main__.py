"""python -m benchmarks: check agreement, then time. It carries on past a failure."""

from __future__ import annotations

import argparse
import traceback
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks import floors, manual, records
from benchmarks.checks import CHECKS, GPU_CHECKS
from benchmarks.datasets import NotMeasured, Source
from benchmarks.growth import growth
from benchmarks.races import race
from benchmarks.workloads import WORKLOADS

NAMES = [*WORKLOADS, *CHECKS, *GPU_CHECKS, "growth"]


def main(arguments: list[str] | None = None) -> int:
    options = _parse(arguments)
    source = Source(options.data, options.scale)
    gpu = records.gpu_name() if options.record and options.device == "cuda" else None
    failures = 0
    for name in options.only or NAMES:
        section = "races" if name in WORKLOADS else "checks" if name != "growth" else "growth"
        try:
            entry = _measure(name, source, options)
        except NotMeasured as reason:
            print(f"{name}: not measured, as {reason}")
            continue
        except Exception as error:
            traceback.print_exc()
            failures += 1
            entry = {"failed": f"{type(error).__name__}: {error}".splitlines()[0]}
        print(manual.describe(section, name, entry), flush=True)
        if options.record:
            records.enter(options.record, gpu, section, name, entry)
    if options.record:
        manual.write()
    return 1 if failures else 0


def _measure(name: str, source: Source, options: argparse.Namespace) -> Any:
    work = WORKLOADS.get(name)
    if options.device == "cpu" and (name in GPU_CHECKS or (work and work.needs_gpu)):
        raise NotMeasured("it needs --device cuda")
    if name == "growth":
        return growth(source, options.device)
    if work is None:
        return [asdict(figure) for figure in (CHECKS | GPU_CHECKS)[name](source)]
    entry = race(name, source, options.device, with_peers=options.peers)
    if options.device == "cpu" and (floor := floors.floor_seconds(work, *entry["shape"])):
        entry |= {"floor_seconds": floor, "rates": floors.rates()}
    return entry


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with the real data sets, as Parquet")
    parser.add_argument("--only", nargs="+", choices=NAMES, metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--peers", action="store_true", help="also time each installed peer")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--record", metavar="NAME", help="write results/NAME.json and the manual")
    parser.add_argument("--scale", type=float, default=1.0, help="rehearse on this share of rows")
    options = parser.parse_args(arguments)
    if options.record and (options.scale != 1 or not options.record.replace("-", "").isalnum()):
        parser.error("a record needs --scale 1, and a name of letters, digits and hyphens")
    return options


if __name__ == "__main__":
    raise SystemExit(main())
