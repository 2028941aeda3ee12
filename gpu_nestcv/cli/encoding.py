"""A text file's encoding is declared or asked for, never guessed.

A table has too few words to tell code pages apart, and a wrong one misspells names and labels.
"""

from __future__ import annotations

import json
import re
from pathlib import Path

# Windows' Western and Central European, Cyrillic, two Chinese, Japanese and Korean code pages
_CODE_PAGES = ("cp1252", "cp1250", "cp1251", "gbk", "big5", "cp932", "cp949")
_UNDECODED = re.compile("[\udc80-\udcff]")  # what "surrogateescape" makes of a stray byte
_SHOWN_CHARACTERS = 16


def declared_encoding(path: Path, given: str | None) -> str:
    """What a byte-order mark says, or else the user, or else UTF-8."""
    with path.open("rb") as file:
        marked = json.detect_encoding(file.read(4))  # the standard library's reader of marks
    return given if given and marked == "utf-8" else marked


def ask_for_encoding(path: Path, given: str | None) -> str:
    """The message for a file that cannot be decoded. It shows what each answer would read."""
    sample = _first_stray_cell(path)
    if b"\0" in sample:
        return f"{path} is not a text file. Give an .xlsx or .parquet file its own extension."
    readings = {page: sample.decode(page, "replace") for page in _CODE_PAGES}
    choices = [
        f"--encoding {page} for {text[:_SHOWN_CHARACTERS]!r}"
        for page, text in readings.items()
        if sample and "\N{REPLACEMENT CHARACTER}" not in text
    ]
    cure = (
        f"Add the one that reads right: {', '.join(choices)}" if choices else "Add --encoding NAME"
    )
    return f"{path} is not {given or 'UTF-8'} text. {cure}; or save it as CSV UTF-8."


def _first_stray_cell(path: Path) -> bytes:
    with path.open(encoding="utf-8", errors="surrogateescape") as file:
        line = next(filter(_UNDECODED.search, file), "")
    cell = next(filter(_UNDECODED.search, re.split('[,;\t"\n]', line)), "")
    return cell.encode("utf-8", "surrogateescape")
