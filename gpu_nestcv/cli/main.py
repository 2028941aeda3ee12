"""The `gpu-nestcv` command. Heavy libraries load inside the commands, so that --help is instant."""

import json
from pathlib import Path
from typing import Annotated

import typer

from gpu_nestcv import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"gpu-nestcv {__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[bool, typer.Option("--version", callback=_show_version)] = False,
) -> None:
    """Nested cross-validation: an honest score for a tuned model, from a table."""


@app.command()
def demo(device: str = "auto") -> None:
    """Score an SVM on the breast-cancer data, nested beside flat."""
    from gpu_nestcv.cli.demo import INTRODUCTION, MORAL, run_demo

    typer.echo(f"{INTRODUCTION}\n\n{run_demo(device)}\n\n{MORAL}")


@app.command()
def run(
    file: Path,
    target: Annotated[str, typer.Option()],
    model: str = "svm",
    as_json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    """Tune and score an SVM on a table."""
    import pandas as pd
    from sklearn.model_selection import GridSearchCV, StratifiedKFold
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVC

    from gpu_nestcv import nested_cv

    table = pd.read_parquet(file) if file.suffix == ".parquet" else pd.read_csv(file)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    grid = {"svc__C": [0.1, 1, 10, 100], "svc__gamma": [0.001, 0.01, 0.1, 1]}
    search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), grid, cv=folds)
    result = nested_cv(search, table.drop(columns=target), table[target], cv=folds)
    typer.echo(json.dumps({"score": result.score}) if as_json else result)
