"""What goes to standard output, and checks on files that are about to be written."""

import json
import os
import re
from argparse import Namespace
from collections.abc import Iterable, Mapping
from math import isfinite
from pathlib import Path
from typing import Any

from dprox.atomic import check_output
from dprox.cli.progress import clear, printable
from dprox.errors import InputError

_FORMULA = re.compile(r"(?![-+]?\d+(\.\d*)?$)\s*[-+=@]")


def spreadsheet_text(label: Any) -> str:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    return f"'{label}" if _FORMULA.match(str(label)) else str(label)


def check_out(arguments: Namespace, inputs: Iterable[str | os.PathLike[str]]) -> None:
    """Refuse a bad `--out` before the work, not after it."""
    out = arguments.out
    check_output(out, arguments.overwrite)
    local = (path for path in inputs if isinstance(path, str | Path) and os.path.exists(path))
    if os.path.exists(out) and any(os.path.samefile(path, out) for path in local):
        raise InputError(f"{out} is an input of this command, so it cannot be the output.")


def print_written(path: str) -> None:
    clear()
    print(f"Wrote {printable(path)}")


def print_json(values: Mapping[str, Any]) -> None:
    clear()
    print(json.dumps(_finite(values), allow_nan=False))


def print_fields(fields: Mapping[str, Any], indent: str = "") -> None:
    clear()
    width = max((len(printable(name)) for name in fields), default=0)
    for name, value in fields.items():
        if isinstance(value, Mapping):
            print(indent + printable(name))
            print_fields(value, indent + "  ")
        else:
            print(f"{indent}{printable(name):<{width}}  {printable(as_text(value))}")


def print_table(rows: Iterable[Iterable[Any]]) -> None:
    clear()
    cells = [[printable(as_text(value)) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def as_text(value: Any) -> str:
    match value:
        case None:
            return "none"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:.6g}"
        case list() | tuple():
            return "  ".join(map(as_text, value)) or "none"
    return str(value)


def _finite(value: Any) -> Any:
    """JSON has no NaN and no infinity."""
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not isfinite(value) else value
