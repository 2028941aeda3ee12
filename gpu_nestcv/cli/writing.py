"""Write tables and files. Text stays text, and a file appears whole or not at all."""

from __future__ import annotations

import csv
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from gpu_nestcv.cli.cells import fold, is_number

_SEPARATORS = {".csv": ",", ".tsv": "\t"}


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Where to write what takes the place of `path` once it is complete."""
    with TemporaryDirectory(prefix=".writing-", dir=path.parent) as folder:
        yield Path(folder, path.name)
        Path(folder, path.name).replace(path)


def check_new_file(
    path: Path | None, suffixes: tuple[str, ...] = (*_SEPARATORS, ".parquet")
) -> None:
    if path is None:
        return
    if path.exists():
        raise ValueError(f"{path} already exists, and is never overwritten. Choose another --out.")
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"--out must name a {' or '.join(suffixes)} file, not {path}.")
    if not path.parent.is_dir():
        raise ValueError(f"There is no folder {path.parent}.")


def beside(frame: pd.DataFrame, added: pd.DataFrame) -> pd.DataFrame:
    """The table with more columns. Those that it already has keep their names and values."""
    taken = set(map(fold, frame.columns))
    while taken.intersection(map(fold, added.columns)):
        added = added.add_prefix("new_")
    return pd.concat([frame, added.reindex(frame.index)], axis=1)


def write_table(frame: pd.DataFrame, path: Path | None) -> None:
    """To standard output if there is no path."""
    if path is None:
        sys.stdout.flush()
        _write_text(frame, sys.stdout.buffer, ",", "utf-8")
        return
    with replacing(path) as draft:
        if path.suffix.lower() == ".parquet":
            frame.to_parquet(draft, index=False)
        else:  # Excel needs the byte-order mark to read UTF-8
            is_ascii = all(text.isascii() for text in _texts(frame))
            encoding = "utf-8" if is_ascii else "utf-8-sig"
            _write_text(frame, draft, _SEPARATORS[path.suffix.lower()], encoding)


def _text_columns(frame: pd.DataFrame) -> list[str]:
    return [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biufM"]


def _texts(frame: pd.DataFrame) -> Iterator[str]:
    yield from frame.columns
    for name in _text_columns(frame):
        yield from map(str, frame[name].unique())


def _write_text(frame: pd.DataFrame, target: Any, separator: str, encoding: str) -> None:
    safe = frame.copy(deep=False)
    for name in _text_columns(frame):
        safe[name] = frame[name].map(_inert, na_action="ignore")
    safe.columns = pd.Index(map(_inert, frame.columns))
    # Where a spreadsheet splits at semicolons, an unquoted one could start a formula.
    has_semicolon = any(";" in text or "\r" in text for text in _texts(frame))
    quoting = csv.QUOTE_NONNUMERIC if has_semicolon else csv.QUOTE_MINIMAL
    safe.to_csv(target, sep=separator, index=False, encoding=encoding, quoting=quoting)


def _inert(cell: object) -> str:
    """An apostrophe before whatever a spreadsheet would run as a formula."""
    text, bare = str(cell), str(cell).strip()
    is_formula = len(bare) > 1 and bare[0] in "=+-@" and not is_number(bare.removesuffix("%"))
    return "'" + text if is_formula else text
