import json
import sys
from types import SimpleNamespace

import pytest
from sklearn.datasets import load_breast_cancer

from benchmarks import hardware, manual, races, records
from benchmarks.__main__ import main


@pytest.fixture
def quick(monkeypatch):
    """One call for each time, and no processes for scikit-learn."""
    monkeypatch.setattr(races, "warm", races.timed)
    with races.joblib.parallel_config(backend="sequential"):
        yield


def test_a_race_checks_agreement_before_it_times(quick, monkeypatch, capsys):
    arguments = ["--scale", "0.002", "--only", "no-sweep", "svm-spambase"]
    assert main(arguments) == 0
    printed = capsys.readouterr().out
    assert "A decision tree" in printed and "svm-spambase: not measured" in printed

    honest = races.ours
    monkeypatch.setattr(races, "ours", lambda w, t, *a, **k: honest(w, (t[0], t[1][::-1]), *a, **k))
    assert main(arguments) == 1
    assert "Disagreement" in capsys.readouterr().out


def test_the_baseline_never_starts_more_threads_than_cores(quick, monkeypatch):
    pytest.importorskip("lightgbm")
    ways = []

    def nest(search, table, splits):
        ways.append((search.n_jobs, search.estimator.n_jobs))
        return 1 / search.n_jobs, [1.0] * len(splits)

    def outer_splits(search, *table, **options):
        ways.append((2, search.estimator.n_jobs))

    monkeypatch.setattr(races.joblib, "cpu_count", lambda **_: 2)
    monkeypatch.setattr(races, "_nest", nest)
    monkeypatch.setattr(races, "cross_val_score", outer_splits)
    work = races.replace(races.WORKLOADS["lightgbm"], grid={"n_estimators": [2]})
    result = SimpleNamespace(score=1.0, plan=SimpleNamespace(fits=1000))
    races._in_full(work, load_breast_cancer(return_X_y=True), result)
    assert set(ways) == {(1, -1), (2, 1)}


def test_the_gpu_races_rehearsed_under_emulation(emulated_cuda, quick, monkeypatch, capsys):
    """Tiny grids on tiny tables: this shows that the steps run, and records nothing."""
    small = {"gpu-svm": {"model__C": [0.1]}, "gpu-forest": {"n_estimators": [2], "max_depth": [2]}}
    before = records.read_all()
    for name, arguments, _ in hardware.steps():
        if name in small:
            work = races.replace(races.WORKLOADS[name], grid=small[name], sample=(small[name], 25))
            work = races.replace(work, outer=races.OneFold(), inner=races.OneFold(), tolerance=0.3)
            monkeypatch.setitem(races.WORKLOADS, name, work)
            monkeypatch.setitem(sys.modules, "cuml", None)
            assert main([*arguments[2:], "--scale", "0.0001"]) == 0
    printed = capsys.readouterr().out
    assert printed.count("extrapolated from 1/25") == 2
    assert printed.count("a loop of cuML fits | not measured") == 2
    assert {"solve_paths", "split_nodes"} <= set(emulated_cuda.xp.card.launches)
    assert records.read_all() == before


def test_the_hardware_check_carries_on_and_keeps_its_time():
    steps = [
        ("crash", ["-c", "raise SystemExit(3)"], 60),
        ("hang", ["-c", "import time; time.sleep(600)"], 0.2),
        ("fine", ["-c", ""], 60),
    ]
    causes = [outcome.get("failed") for _, outcome in hardware.run_steps(steps, 120)]
    assert causes == ["exit status 3", "it ran out of time", None]
    assert next(hardware.run_steps(steps, 0))[1] == {"failed": "no time was left"}


def test_a_rehearsal_cannot_be_recorded():
    with pytest.raises(SystemExit):
        main(["--scale", "0.1", "--record", "small"])


def test_a_record_keeps_to_its_hardware(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "FOLDER", tmp_path / "results")
    records.enter("cpu", None, "checks", "demo", [])
    record = json.loads((tmp_path / "results" / "cpu.json").read_text())
    assert record["gpu"] is None and "scikit-learn" in record["versions"]
    with pytest.raises(SystemExit, match="other hardware"):
        records.enter("cpu", "A card", "checks", "demo", [])


def test_the_manual_shows_the_records():
    assert manual.page() == manual.PAGE.read_text("utf-8")
