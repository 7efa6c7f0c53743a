"""A model's margins on raw tables, which are read in its own encoding, a batch at a time."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.data.remote.files import File, fetched_ahead
from dprox.data.roles import Roles
from dprox.data.tables.converting.columns import find_kinds
from dprox.data.tables.encoding import Encoding
from dprox.data.tables.finding.formats import kind_of
from dprox.data.tables.readers.base import Table
from dprox.data.tables.readers.libsvm import read_libsvm, select_columns
from dprox.data.tables.readers.opening import open_sources, open_table
from dprox.data.tables.rows import read_rows
from dprox.data.tables.vocabulary import Vocabularies
from dprox.data.vectors import PARAMETERS, open_vector
from dprox.errors import InputError
from dprox.models.fitted import Fitted, by_column
from dprox.models.prediction.margins import MarginBatch, add_offset, block_margins
from dprox.models.prediction.new_data import lacks_offset, table_encoding

logger = logging.getLogger(__name__)


class TableMargins:
    """`asked` names columns that the tables must have, and `sought` those that they may have.

    `missing` replaces the fit's rule. The cells of the `copy` columns come with the margins.
    """

    def __init__(
        self,
        model: Fitted,
        budget: int,
        asked: Roles,
        sought: Roles,
        missing: str | None = None,
        copy: Sequence[str] = (),
    ) -> None:
        self.model, self.asked, self.sought, self.copy = model, asked, sought, copy
        self.budget, (self.coef, self.intercept) = budget, by_column(model)
        self.fitted_encoding = table_encoding(model)
        self.encoding = self.fitted_encoding or self._of_names()
        self.missing = missing or self.encoding.missing
        if self.missing == "mean" and self.encoding.means is None:
            raise InputError(
                "The model has no means to fill in. Fit it with --missing mean, "
                "or in Python on dprox.open_dataset(X, missing='mean')."
            )
        self._unseen: Counter[str] = Counter()
        self._vocabularies = Vocabularies()

    def stream(self, X: Any, given: Mapping[str, Any]) -> Iterator[MarginBatch]:
        """`given` has the values of other roles, which go by position."""
        sources, given = open_sources(X, given, self.budget)
        yield from _with_values(self._on_sources(sources), given)
        warn_of_new_levels(self._unseen)

    def _on_sources(self, sources: Sequence[File | Table]) -> Iterator[MarginBatch]:
        wanted = [*self.encoding.inputs, *self.asked.role_columns]
        version, comma = self.encoding.version, self.encoding.decimal_comma
        for source in fetched_ahead(sources):
            if isinstance(source, Table):
                yield from self._on_table(source)
            elif kind_of(source) == "libsvm":
                yield from self._on_libsvm(source)
            else:
                table = open_table(source, wanted, self.budget, version, comma)
                yield from self._on_table(table)

    def _on_libsvm(self, path: File) -> Iterator[MarginBatch]:
        first_index = (self.model.encoding_ or {}).get("first_index")
        if first_index is None:
            raise InputError(f"{path} is a LIBSVM file, but the model was not fitted on one.")
        for name in [*self.copy, *filter(None, [self.asked.offset])]:
            raise InputError(f"{path} is a LIBSVM file, so it has no column {name!r}.")
        for matrix, labels in read_libsvm(path):
            X = select_columns(matrix, first_index, len(self.coef))
            yield MarginBatch(block_margins(X, self.coef, self.intercept), labels)

    def _on_table(self, table: Table) -> Iterator[MarginBatch]:
        encoding, reading = self.encoding, self._reading(table)
        for rows in read_rows(table, reading, self._vocabularies, training=False, copy=self.copy):
            codes, numbers = encoding.codes(rows.texts, len(rows.numbers)), rows.numbers
            self._unseen.update(encoding.count_unseen(codes))
            if self.missing == "mean":
                numbers = encoding.filled(numbers)
            X, offset = encoding.matrix(numbers, codes), rows.vector("offset")
            values = block_margins(X, self.coef, self.intercept, offset)
            for by_row, by_feature in encoding.gap_fills(numbers, codes):
                values += np.outer(by_row, by_feature @ self.coef)
            y, weights = rows.vector("target"), rows.vector("weight")
            yield MarginBatch(values, y, weights, rows.kept, rows.copied)

    def _of_names(self) -> Encoding:
        """For a model that was fitted on numbers: each feature is a column."""
        names = getattr(self.model, "feature_names_in_", range(len(self.coef)))
        # A column without a mean has no coefficient either, so any number can fill its gaps.
        means = np.nan_to_num(self.model.means_).tolist() if hasattr(self.model, "means_") else None
        return Encoding([str(name) for name in names], means=means)

    def _reading(self, table: Table) -> Encoding:
        """The encoding, with the roles that this table's columns have."""
        encoding, roles = self.encoding, self._roles(table)
        in_days, booleans = encoding.in_days, []
        if self.fitted_encoding is None:
            own = set(table.names).difference(table.index_columns, table.folder_columns)
            others = map(table.spelling, [*self.asked.role_columns, *self.copy])
            named = hasattr(self.model, "feature_names_in_")
            if not named and len(own.difference(others)) != len(encoding.numeric):
                count = len(encoding.numeric)
                raise InputError(f"{table.path} must have exactly the model's {count} columns.")
            kinds = find_kinds([table], [*encoding.numeric, *roles.targets])
            in_days, booleans = sorted(kinds.in_days), sorted(kinds.text)
        pairs = zip(encoding.targets, roles.targets, strict=False)
        in_days = [*in_days, *(new for old, new in pairs if old in in_days)]
        classes = getattr(self.model, "classes_", None)
        return replace(
            encoding,
            **vars(roles),
            text_target=classes is not None and classes.dtype.kind not in "biuf",
            missing=self.missing,
            in_days=in_days,
            booleans=[*booleans, *roles.targets],
        )

    def _roles(self, table: Table) -> Roles:
        named = {}
        if self.sought.target is not None or self.sought.weight is not None:
            features, sought = self.encoding.inputs, self.sought.role_columns
            # Of two names that differ only in case, one column cannot stand for both.
            table.positions([*features, *(name for name in sought if name in table.names)])
            usable = set(table.names).difference(map(table.spelling, features))
            for role, names in self.sought.by_role.items():
                if usable.issuperset(map(table.find, [names] if isinstance(names, str) else names)):
                    named[role] = names
        offset = self.asked.offset
        if offset is not None and offset == self.encoding.offset and not table.find(offset):
            raise lacks_offset(str(table.path), offset)
        roles = Roles.of(named | self.asked.by_role)
        if roles.target is not None and not (roles.more_targets or self.model.loss_.rowwise):
            # Cox: another time goes with the fit's event.
            roles = replace(roles, more_targets=self.sought.more_targets)
        return roles


def warn_of_new_levels(rows_by_column: Mapping[str, int]) -> None:
    for name, rows in rows_by_column.items():
        message = "Column %r: %s of the rows have a new level, which sets no indicator."
        logger.warning(message, name, f"{rows:,}")


def _with_values(batches: Iterator[MarginBatch], given: Mapping[str, Any]) -> Iterator[MarginBatch]:
    if not given:
        yield from batches
        return
    vectors = {role: _vector(values, role) for role, values in given.items()}
    start = 0
    for batch in batches:
        kept = batch.mask
        rows, start = slice(start, start + len(kept)), start + len(kept)
        if all(vector.shape == () or vector.shape[0] >= start for vector in vectors.values()):
            found = {role: _rows_of(vector, rows)[kept] for role, vector in vectors.items()}
            numbers = rows.start + np.flatnonzero(kept)
            yield batch._replace(
                values=add_offset(batch.values, found.get("offset"), numbers),
                y=found.get("target", batch.y),
                weights=found.get("weight", batch.weights),
            )
    for role, vector in vectors.items():
        if vector.shape != () and vector.shape[0] != start:
            raise InputError(f"X has {start} rows, but {PARAMETERS[role]} has {vector.shape[0]}.")


def _vector(values: Any, role: str) -> Any:
    return np.asarray(values) if np.isscalar(values) else open_vector(values, role, None)


def _rows_of(vector: Any, rows: slice) -> Array:
    return (
        np.full(rows.stop - rows.start, vector) if vector.shape == () else np.asarray(vector[rows])
    )
