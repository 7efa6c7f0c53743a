"""A fit's state on disk, so that the same call can resume after the driver dies."""

import json
import tempfile
import warnings
from os import PathLike
from pathlib import Path
from time import monotonic
from typing import Any
from zipfile import BadZipFile

import numpy as np

from dprox.arrays import Array
from dprox.atomic import staged
from dprox.errors import InputError

VERSION = 2
FILE_NAME = "checkpoint.npz"
TIME_SHARE = 0.05  # of a fit that may go into saving it
_HEADER = "__header__"
_PARTIAL = ".checkpoint-"


class Checkpoint:
    """One file of named arrays that is replaced whole, or not at all.

    `identity` holds JSON values that describe the data and the settings. A file that was saved
    with other values is refused and left alone.
    """

    def __init__(self, directory: str | PathLike[str], identity: dict[str, Any]) -> None:
        self._directory = Path(directory)
        self._file = self._directory / FILE_NAME
        self._identity = json.loads(json.dumps(identity, default=lambda array: array.tolist()))
        self._next_save = 0.0
        self._prepare_directory()

    def load(self) -> dict[str, Array] | None:
        """The last state saved, if there is one."""
        if not self._file.exists():
            return None
        try:
            with self._file.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                state = dict(archive)
            header = json.loads(state.pop(_HEADER).item())
            version, identity = header["version"], dict(header["identity"])
        except (OSError, EOFError, BadZipFile, KeyError, TypeError, ValueError) as error:
            raise self._refusal("is damaged") from error
        if version not in (1, VERSION):
            raise self._refusal(f"has format {version}, but this dprox reads formats 1 and 2")
        # Format 1 also described the code of a user's own part, so there its class must do.
        for key in ("loss", "penalty", "solver") if version == 1 else ():
            saved, now = identity.get(key), self._identity.get(key)
            if isinstance(saved, list) and isinstance(now, list) and saved[0] == now[0]:
                identity[key] = now
        if differing := _differing_keys(identity, self._identity):
            raise self._refusal(f"is from a fit with different {', '.join(differing)}")
        return state

    def due(self) -> bool:
        """Whether enough time has passed for a save to cost only a small share of it."""
        return monotonic() >= self._next_save

    def save(self, state: dict[str, Array]) -> None:
        """Replace the saved state. If the disk refuses, warn and keep the old one."""
        began = monotonic()
        try:
            self._write(state)
        except OSError as error:
            message = f"the checkpoint in {self._directory} was not updated: {error.strerror}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        self._next_save = began + (monotonic() - began) / TIME_SHARE

    def _prepare_directory(self) -> None:
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._directory).close()
            for left_by_a_kill in self._directory.glob(f"{_PARTIAL}*"):
                left_by_a_kill.unlink(missing_ok=True)
        except OSError as error:
            raise InputError(
                f"cannot write checkpoints in {self._directory}: {error.strerror}"
            ) from error

    def _write(self, state: dict[str, Array]) -> None:
        header = json.dumps({"version": VERSION, "identity": self._identity})
        arrays: dict[str, Any] = {**state, _HEADER: np.array(header)}
        with staged(self._file, _PARTIAL) as partial:
            partial.touch(0o600)  # it holds values derived from the user's data
            with partial.open("wb") as file:
                np.savez(file, allow_pickle=False, **arrays)

    def _refusal(self, problem: str) -> InputError:
        return InputError(
            f"the checkpoint {self._file} {problem}: delete it, or use another directory"
        )


def _differing_keys(saved: dict[str, Any], current: dict[str, Any]) -> list[str]:
    # Compared as text, because NaN differs from itself.
    def text(identity: dict[str, Any], key: str) -> str:
        return json.dumps(identity.get(key), sort_keys=True)

    return [key for key in {**current, **saved} if text(saved, key) != text(current, key)]
