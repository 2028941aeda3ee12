"""One workload, run by this package and by each rival. Scores are compared before times."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import joblib
import numpy as np
from sklearn.model_selection import cross_val_score

from benchmarks import peers
from benchmarks.datasets import Source, Table
from benchmarks.timing import fresh, timed, warm
from benchmarks.workloads import WORKLOADS, OneFold, Workload
from gpu_nestcv import Result, nested_cv

_PEER_TOLERANCE = 0.02  # a peer need only tune a model that is as good


class Disagreement(Exception):
    """Two scores that should be the same are not, so their times mean nothing."""


def ours(work: Workload, table: Table, device: str = "cpu", **options: Any) -> Result:
    options = {"cv": work.outer, **work.options, **options}
    return nested_cv(work.search(), *table, refit=False, device=device, progress=False, **options)


def race(name: str, source: Source, device: str, *, with_peers: bool) -> dict[str, Any]:
    work = WORKLOADS[name]
    table = work.table(source)
    ours(work, _cut_down(table), device, cv=2)  # compiles most kernels
    seconds, result = warm(partial(ours, work, table, device))
    entry: dict[str, Any] = {"title": work.title, "target": work.target, "device": device}
    entry |= {"shape": list(table[0].shape), "seconds": seconds, "score": result.score}
    entry["sweeps"] = sorted({part.sweep for part in result.plan.parts})
    if work.sample:
        entry["scikit-learn"] = _on_a_sample(peers.scikit_learn, work, table, device)
    else:
        entry["scikit-learn"] = _in_full(work, table, result)
    if device == "cuda" and not work.needs_gpu:
        entry["cpu_seconds"] = warm(partial(ours, work, table))[0]
    if source.scale == 1:
        entry["fresh_process"] = fresh(_prepared, name, source, device)
    if with_peers and work.has_peers:
        entry["peers"] = _peers(work, table, result, device)
    return entry


def _prepared(name: str, source: Source, device: str) -> Callable[[], Result]:
    return partial(ours, WORKLOADS[name], WORKLOADS[name].table(source), device)


def _cut_down(table: Table) -> Table:
    rows = np.random.default_rng(0).permutation(len(table[1]))[:150]
    return table[0][rows], table[1][rows]


def _in_full(work: Workload, table: Table, result: Result) -> dict[str, Any]:
    """scikit-learn's whole nest, in the fastest of its ways to use all cores."""
    splits = list(work.outer.split(*table))
    seconds, scores, n_jobs = _best_way(
        peers.scikit_learn, work, table, splits[:1], work.has_threads
    )
    way = "parallel candidates" if n_jobs > 1 else "threads inside each fit"
    if rest := splits[1:]:
        more, others = _nest(work.search(n_jobs=n_jobs), table, rest)
        seconds, scores = seconds + more, [*scores, *others]
    # With short fits, a task for each outer split can win.
    if rest and seconds / result.plan.fits < 0.02:
        outer = timed(lambda: cross_val_score(work.search(), *table, cv=splits, n_jobs=-1))[0]
        seconds, way = min((seconds, way), (outer, "parallel outer splits"))
    gap = _agreed(result.score, float(np.mean(scores)), work.tolerance)
    return {"seconds": seconds, "way": way, "score_gap": gap}


def _best_way(
    peer: peers.Peer, work: Workload, table: Table, splits: list[Any], has_threads: bool
) -> tuple[float, Any, int]:
    """The seconds, the scores and the `n_jobs` of the search that is fastest on these splits."""
    runs = []
    for n_jobs in {joblib.cpu_count(), *[1] * has_threads}:
        peer(work, n_jobs).fit(*_cut_down(table))  # starts its processes
        runs.append((*_nest(peer(work, n_jobs), table, splits), n_jobs))
    return min(runs, key=lambda run: run[0])


def _nest(search: Any, table: Table, splits: list[Any]) -> tuple[float, list[float]]:
    X, y = table
    return timed(lambda: [float(search.fit(X[a], y[a]).score(X[b], y[b])) for a, b in splits])


def _on_a_sample(peer: peers.Peer, work: Workload, table: Table, device: str) -> dict[str, Any]:
    """The fits of one inner split. The outer refits are left out, in the rival's favour."""
    assert work.sample is not None
    grid, factor = work.sample
    part = replace(work, grid=grid, outer=OneFold(), inner=OneFold())
    train = next(part.outer.split(*table))[0]
    search = peer(part, -1).set_params(refit=False)
    search.fit(*_cut_down(table))
    seconds, _ = timed(lambda: search.fit(table[0][train], table[1][train]))
    own = ours(part, table, device).trials["inner_score"].mean()
    tolerance = (
        work.tolerance if peer is peers.scikit_learn else max(work.tolerance, _PEER_TOLERANCE)
    )
    gap = _agreed(float(own), float(search.cv_results_["mean_test_score"].mean()), tolerance)
    return {"seconds": seconds * factor, "extrapolated_from": 1 / factor, "score_gap": gap}


def _peers(work: Workload, table: Table, result: Result, device: str) -> dict[str, Any]:
    rivals = {} if work.needs_gpu else dict(peers.PEERS)
    rivals |= peers.GPU_PEERS if device == "cuda" else {}
    entries = {}
    for name, peer in rivals.items():
        try:
            with warnings.catch_warnings(action="ignore"):
                if peer(work, 1) is not None:
                    entries[name] = _peer(peer, work, table, result, device)
        except Exception as error:  # one broken peer must not cost the others their turn
            entries[name] = {"not_measured": f"{type(error).__name__}: {error}".splitlines()[0]}
    return entries


def _peer(
    peer: peers.Peer, work: Workload, table: Table, result: Result, device: str
) -> dict[str, Any]:
    """Outer splits are equal and independent jobs, so the first stands for all."""
    if work.sample:
        return _on_a_sample(peer, work, table, device)
    splits = list(work.outer.split(*table))
    has_threads = work.has_threads or peer is peers.intelex
    seconds, scores, n_jobs = _best_way(peer, work, table, splits[:1], has_threads)
    return {
        "seconds": seconds * len(splits),
        "extrapolated_from": 1 / len(splits),
        "n_jobs": n_jobs,
        "score_gap": _agreed(float(result.scores[0]), scores[0], _PEER_TOLERANCE),
    }


def _agreed(ours: float, theirs: float, tolerance: float) -> float:
    if not abs(ours - theirs) <= tolerance:
        raise Disagreement(f"our score is {ours:.6f} and theirs is {theirs:.6f}")
    return abs(ours - theirs)
