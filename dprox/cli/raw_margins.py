"""A model's margins on raw files, a batch of rows at a time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from dprox.cli.progress import note
from dprox.data.tables.base import Table
from dprox.data.tables.columns import find_kinds
from dprox.data.tables.encoding import Encoding
from dprox.data.tables.formats import kind_of
from dprox.data.tables.libsvm import read_libsvm, select_columns
from dprox.data.tables.opening import open_table
from dprox.data.tables.rows import read_rows
from dprox.engine.execution.memory import budget
from dprox.errors import InputError
from dprox.models.fitted import Fitted, Predictor
from dprox.models.margins import Margins


class FilePredictor(Predictor):
    """Encodes raw files as the training data was. `target` names a column to score against."""

    def __init__(self, model: Fitted, target: str | None) -> None:
        super().__init__(model)
        self.origin, self.target = model.encoding_ or {}, target

    def on_files(self, files: list[Path]) -> Iterator[Margins]:
        unseen: Counter[str] = Counter()
        for path in files:
            is_libsvm = kind_of(path) == "libsvm"
            yield from self._on_libsvm(path) if is_libsvm else self._on_table(path, unseen)
        for name, rows in (+unseen).items():
            note(
                f"Column {name!r}: {rows:,} of the rows have a new level, which sets no indicator."
            )

    def _on_libsvm(self, path: Path) -> Iterator[Margins]:
        if "first_index" not in self.origin:
            raise InputError(f"{path} is a LIBSVM file, but the model was not fitted on one.")
        for matrix, labels in read_libsvm(path):
            X = select_columns(matrix, self.origin["first_index"], len(self.coef))
            yield Margins(X @ self.coef + self.intercept, labels)

    def _on_table(self, path: Path, unseen: Counter[str]) -> Iterator[Margins]:
        encoding = self._encoding()
        asked = [] if self.target is None else [self.target]
        features = [*encoding.numeric, *encoding.levels]
        table = open_table(
            path, [*features, *asked], budget(None), encoding.version, encoding.decimal_comma
        )
        own = set(table.names).difference(table.index_columns, table.folder_columns)
        if self.names is None and len(own) != len(self.coef) + len(asked):
            raise InputError(f"{path} must have exactly the model's {len(self.coef)} columns.")
        if self.origin.get("kind") != "table":  # A frame's dates were fitted as days too.
            encoding = replace(encoding, in_days=sorted(find_kinds([table], features).in_days))
        encoding = self._with_vectors(encoding, table)
        for rows in read_rows(table, encoding, training=False):
            unseen.update(encoding.count_unseen(rows.texts))
            X = encoding.matrix(rows.numbers, rows.texts)
            yield Margins(X @ self.coef + self.intercept, rows.y, rows.weights, rows.kept)

    def _encoding(self) -> Encoding:
        if self.origin.get("kind") == "table":
            return Encoding.from_json(self.origin)
        names = range(len(self.coef)) if self.names is None else self.names
        classes = self.outputs.classes
        text_target = classes is not None and classes.dtype.kind not in "iuf"
        return Encoding([str(name) for name in names], text_target=text_target)

    def _with_vectors(self, encoding: Encoding, table: Table) -> Encoding:
        """New data may lack the target and the weights."""
        vectors = [encoding.target, encoding.weight]
        features = [*encoding.numeric, *encoding.levels]
        # Of two names that differ only in case, one column cannot stand for both.
        table.positions([*features, *(name for name in vectors if name and name in table.names)])
        taken = set(map(table.spelling, features))
        found = (name and table.find(name) for name in vectors)
        target, weight = (None if name in taken else name for name in found)
        if self.target is not None:
            target = table.spelling(self.target)
        text_target = encoding.text_target and target is not None
        in_days = [target if name == encoding.target else name for name in encoding.in_days]
        return replace(
            encoding,
            target=target,
            weight=weight,
            text_target=text_target,
            in_days=[name for name in in_days if name is not None],
        )
