"""`nested_cv` and `plan`: the whole story on one page."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from gpu_nestcv.backend import is_device_array
from gpu_nestcv.engine.driver import Driver, open_driver
from gpu_nestcv.engine.plan import Ledger, Plan
from gpu_nestcv.engine.planner import Planner
from gpu_nestcv.engine.settings import Preferences, Settings, settle
from gpu_nestcv.protocol.choices import Choice, FamilyRun
from gpu_nestcv.protocol.nest import Nest, Question, build_nest
from gpu_nestcv.protocol.requests import Answer, Request
from gpu_nestcv.results.assembly import assemble
from gpu_nestcv.results.result import Result


def nested_cv(
    search: Any,
    X: Any,
    y: Any,
    *,
    cv: Any = 5,
    scoring: Any = None,
    groups: Any = None,
    sample_weight: Any = None,
    pos_label: Any = None,
    time: Any = None,
    refit: bool = True,
    device: str = "auto",
    engine: str = "auto",
    n_jobs: int | None = None,
    max_memory: int | str | None = None,
    client: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | str = "auto",
    random_state: int = 0,
) -> Result:
    """Score a tuned model honestly. It replaces `cross_val_score(search, X, y, cv=cv)`.

    Args:
        search: A GridSearchCV or RandomizedSearchCV, which is read and never changed; a dict of
            them by name, to choose among model families; or any other estimator.
        X: NumPy, pandas, SciPy sparse or CuPy. Rows are matched by position.
        y: One label or value for each row.
        cv: The outer splits: an integer, a splitter, or a list of index pairs.
        scoring: One metric or several to report. By default, the one that the search tunes on.
        groups: A group for each row. No split of either loop cuts a group.
        sample_weight: Reaches every score, and every step whose `fit` takes it.
        pos_label: The positive class, for metrics that have one.
        time: A time for each row. No split of either loop trains on the future.
        refit: Also run the search on all rows, for the flat score and the final parameters.
        device: "cpu", "cuda", or "auto": the GPU where one works and the job gains from it.
        engine: "auto" is the fastest faithful way; "cuml" makes each fit with cuML, and "sklearn"
            with your estimator.
        n_jobs: The number of threads, BLAS and OpenMP included. By default, all cores.
        max_memory: Working bytes, or text such as "4GiB". By default, half of what is free.
        client: A `distributed.Client`, to run on its workers.
        checkpoint: A file. The same call again resumes from it.
        progress: Show a bar on standard error. "auto" does on a terminal or in a notebook.
        random_state: Seeds whatever was left unseeded, so that every run repeats.
    """
    question = Question(
        search, X, y, cv, scoring, groups, sample_weight, pos_label, time, refit, random_state
    )
    preferences = Preferences(device, engine, n_jobs, max_memory, client, checkpoint, progress)
    nest, planner, settings = _prepare(question, preferences)
    seconds = sum(unit.cost.seconds for unit in planner.units(_foreseen(nest), settings))
    with open_driver(nest.data, planner, settings, preferences, seconds) as driver:
        runs, baseline = _run(nest, driver)
    driver.repeat_warnings()
    return assemble(nest, runs, baseline, driver.ledger.plan(nest, settings))


def plan(
    search: Any,
    X: Any,
    y: Any,
    *,
    cv: Any = 5,
    scoring: Any = None,
    groups: Any = None,
    sample_weight: Any = None,
    pos_label: Any = None,
    time: Any = None,
    refit: bool = True,
    device: str = "auto",
    engine: str = "auto",
    n_jobs: int | None = None,
    max_memory: int | str | None = None,
    client: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | str = "auto",
    random_state: int = 0,
) -> Plan:
    """Check the arguments of `nested_cv`, and say what it would run where. Nothing is fitted."""
    question = Question(
        search, X, y, cv, scoring, groups, sample_weight, pos_label, time, refit, random_state
    )
    preferences = Preferences(device, engine, n_jobs, max_memory, client, checkpoint, progress)
    nest, planner, settings = _prepare(question, preferences)
    requests, ledger = _foreseen(nest), Ledger()
    ledger.foresee(requests, planner.units(requests, settings))
    return ledger.plan(nest, settings)


def _prepare(question: Question, preferences: Preferences) -> tuple[Nest, Planner, Settings]:
    nest = build_nest(question, preferences.backend_for_folds())
    planner = Planner(nest.data)
    seconds = planner.sweepable_seconds(_foreseen(nest), preferences.engine)
    return nest, planner, settle(preferences, seconds, is_device_array(nest.data.X))


def _run(nest: Nest, driver: Driver) -> tuple[list[FamilyRun], Answer]:
    """Tune inside each outer split and on all rows, then score each winner on its held-out rows."""
    inner = [nest.tunings(family) for family in nest.families]
    flat = [nest.flat_tuning(family) for family in nest.families]
    driver.tune([*(tuning for tunings in inner for tuning in tunings), *filter(None, flat)])

    choices = [
        [Choice.of(tuning) for tuning in tunings] or [Choice(family)] * len(nest.outer)
        for family, tunings in zip(nest.families, inner, strict=True)
    ]
    requests = [request for family in choices for request in _refits(nest, family)]
    *answers, baseline = driver.answer([*requests, nest.baseline_request()])

    runs, refits = [], iter(answers)
    for its_choices, tuning in zip(choices, flat, strict=True):
        final = Choice.of(tuning) if tuning else None if nest.inner else its_choices[0]
        runs.append(FamilyRun(its_choices, [next(refits) for _ in nest.outer], final))
    return runs, baseline


def _refits(nest: Nest, choices: Sequence[Choice]) -> list[Request]:
    return [
        nest.outer_request(choice.family, choice.candidate, split)
        for choice, split in zip(choices, nest.outer, strict=True)
    ]


def _foreseen(nest: Nest) -> list[Request]:
    """The requests of a run, with each family's first candidate in place of its winners."""
    requests: list[Request] = []
    for family in nest.families:
        tunings = [*nest.tunings(family), *filter(None, [nest.flat_tuning(family)])]
        requests += [tuning.request for tuning in tunings]
        requests += _refits(nest, [Choice(family)] * len(nest.outer))
    return requests
