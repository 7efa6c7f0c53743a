"""Targets, weights, offsets and folds: checked and encoded once, then kept with their block."""

from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.engine.execution.jobs import Block
from dprox.errors import InputError
from dprox.losses.base import Loss
from dprox.losses.clipped import has_straight_tails

_SERIAL = count()


class Labels(NamedTuple):
    """The sorted classes, whose positions become the targets, and a weight for each."""

    classes: Array
    weights: Array


class Rows(NamedTuple):
    """Consecutive rows. `target` and `offset` have one column, or one for each margin."""

    start: int
    target: Array
    weight: Array
    part: Array
    offset: Array | None

    def piece(self, first: int, last: int) -> "Rows":
        cut = slice(first, last)
        offset = None if self.offset is None else self.offset[cut]
        return Rows(self.start + first, self.target[cut], self.weight[cut], self.part[cut], offset)

    def vectors(self) -> dict[str, Array]:
        """As a dataset holds them."""
        return {name: v for name, v in self._asdict().items() if isinstance(v, np.ndarray)}

    def net_target(self) -> Array:
        return self.target if self.offset is None else self.target - self.offset


@dataclass(frozen=True)
class RowReader:
    """Turns a block's stored vectors into `Rows`."""

    n_parts: int = 1
    seed: int = 0
    labels: Labels | None = None
    loss: Loss | None = None  # to check the targets against
    name: str = field(default_factory=lambda: f"rows-{next(_SERIAL)}")

    def __call__(self, block: Block) -> Rows:
        rows = block.get(self.name)
        if rows is None:
            rows = self._prepare(block.vectors(), block.start, block.stop)
            block.put(self.name, rows, sum(vector.nbytes for vector in rows.vectors().values()))
        return rows

    def _prepare(self, vectors: dict[str, Array], start: int, stop: int) -> Rows:
        weight = read_weight(vectors, start, stop)
        target = vectors.get("target", np.zeros(stop - start))
        if self.labels is not None:
            target, class_weight = _encode(target, self.labels)
            weight = weight * class_weight
        target = _finite("y", target, start).reshape(stop - start, -1)
        if self.loss is not None and self.labels is None:
            problem = f"must hold {self.loss.valid_targets} for this loss"
            _require(self.loss.accepts(target), "y", problem, target, start)
        offset = vectors.get("offset")
        if offset is not None:
            offset = _finite("offset", offset, start).reshape(stop - start, -1)
            if has_straight_tails(self.loss):  # so that a far offset is clipped like a far target
                target, offset = target - offset, None
        part = vectors.get("part")
        if part is None:
            part = hashed_parts(np.arange(start, stop), self.n_parts, self.seed)
        return Rows(start, target, weight, part.astype(np.int32), offset)


def hashed_parts(rows: Array, n_parts: int, seed: int) -> Array:
    """Each run of `n_parts` rows holds every part once, starting from a hash of its number."""
    if n_parts == 1:
        return np.zeros(len(rows), np.int32)
    mixed = (rows // n_parts).astype(np.uint64) + np.uint64((seed * 0x9E3779B97F4A7C15) % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return ((rows + (mixed >> np.uint64(33)).astype(np.int64)) % n_parts).astype(np.int32)


def read_weight(vectors: dict[str, Array], start: int, stop: int) -> Array:
    if "weight" not in vectors:
        return np.ones(stop - start)
    weight = _finite("sample_weight", vectors["weight"], start)
    _require(weight >= 0, "sample_weight", "must not be negative", weight, start)
    return weight


def check_labels(target: Array, start: int) -> None:
    """Refuse missing labels, which would otherwise become a class."""
    if target.dtype.kind == "f":
        _finite("y", target, start)
    elif target.dtype.kind == "O":
        present = [isinstance(v, str | bytes) or _is_number(v) for v in target.ravel()]
        rule = "must have no missing label, and only text or numbers"
        _require(np.reshape(present, target.shape), "y", rule, target, start)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | np.number | np.bool_) and bool(np.isfinite(value))


def _encode(target: Array, labels: Labels) -> tuple[Array, Array]:
    """Class numbers and class weights. Only rows without weight can have other labels."""
    target = target.ravel()
    numbers = np.minimum(np.searchsorted(labels.classes, target), len(labels.classes) - 1)
    return numbers, labels.weights[numbers] * (labels.classes[numbers] == target)


def _finite(name: str, stored: Array, start: int) -> Array:
    try:
        values = np.array(stored, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from None
    _require(np.isfinite(values), name, "must not contain NaN or infinity", values, start)
    return values


def _require(valid: Array, name: str, rule: str, values: Array, start: int) -> None:
    if not valid.all():
        place = tuple(np.argwhere(~valid)[0])
        raise InputError(f"{name} {rule}, but row {start + place[0]} holds {values[place]}")
