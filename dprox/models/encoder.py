"""The encoding of tables as a scikit-learn transformer."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, issparse, vstack
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from dprox.arrays import Array
from dprox.data.foreign import is_table
from dprox.data.matrices.tiling import wrap
from dprox.data.opening import is_raw, named_and_given
from dprox.data.remote.files import fetched_ahead
from dprox.data.roles import Roles
from dprox.data.tables.converting.in_process import learn_encoding
from dprox.data.tables.converting.precision import FLOAT32, FLOAT64, widen
from dprox.data.tables.converting.schema import TableSchema
from dprox.data.tables.encoding import Encoding
from dprox.data.tables.options import TableOptions
from dprox.data.tables.readers.opening import open_sources, open_table
from dprox.data.tables.rows import TableRows, read_rows
from dprox.data.tables.vocabulary import Vocabularies
from dprox.docstrings import documented
from dprox.engine.execution.memory import budget
from dprox.errors import InputError
from dprox.hints import Data, Names, Pairs
from dprox.models.inputs import adding_hint
from dprox.models.prediction.tables import warn_of_new_levels
from dprox.parameters import flag

_GAPS_HINT = "For TableEncoder, that is missing='mean'."


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class TableEncoder(TransformerMixin, BaseEstimator):
    """Turns a table into the features that dprox would fit, as a step of a scikit-learn pipeline.

    Estimators encode tables by themselves. Use this to search over the options of the encoding, or
    before a step that needs numbers, such as `SelectFromModel`. Its output is held in memory.

    Parameters
    ----------
    $table_options
    missing : {"refuse", "mean"}, default "refuse"
        Refuse missing values; or fill numbers with their mean, and make empty text a level. If
        `fit` saw no empty text in a column, each of its indicators gets its mean instead.
    sparse_output : bool, default True
        Whether to return a sparse matrix if most features are indicators. `set_output` needs False.

    Attributes
    ----------
    encoding_ : dict
        The columns, with their levels and means.
    feature_names_in_ : ndarray
        The columns of the table that are used, in its order.
    n_features_in_ : int
        Their number.

    Examples
    --------
    $flats
    >>> from sklearn.pipeline import make_pipeline
    >>> steps = make_pipeline(dprox.TableEncoder(interact="area:town"), dprox.Lasso())
    >>> steps.fit(flats[["area", "town"]], flats.rent)[0].get_feature_names_out()
    array(['area', 'town=Bath', 'area:town=Bath'], dtype=object)
    """

    columns: Names = ()
    drop: Names = ()
    categorical: Names = ()
    min_count: int = 1
    date_parts: Names = ()
    interact: Pairs = ()
    float32: bool = False
    missing: str = "refuse"
    sparse_output: bool = True

    @documented
    def fit(self, X: Data, y: object = None) -> Self:
        """Learn the levels and means of a table's columns.

        Parameters
        ----------
        X : data frame, path or URL
            The table. Each column becomes features, unless `y`, `columns` or `drop` says otherwise.
        y : str or array-like, optional
            The name of a target in X, which is left out. Values are ignored.

        Returns
        -------
        self
        """
        options = TableOptions.of(**{f.name: getattr(self, f.name) for f in fields(TableOptions)})
        if options.missing == "drop":
            raise InputError(
                "A transformer cannot drop rows: use missing='mean', or drop them first."
            )
        sources, targets = _sources(X), named_and_given(X, {"target": y})[0].targets
        options = replace(options, drop=(*options.drop, *targets))
        with adding_hint("--missing", _GAPS_HINT):
            schema = TableSchema(sources, Roles(), options, budget(None))
            self.encoding_: dict[str, Any] = learn_encoding(schema)
        used = sorted(schema.outline.inputs, key=schema.first.names.__getitem__)
        self.feature_names_in_: Array = np.array(used, object)
        self.n_features_in_ = len(self.feature_names_in_)
        return self

    @documented
    def transform(self, X: Data) -> Array | csr_array:
        """The features of a table, whose columns are matched by name.

        Parameters
        ----------
        X : data frame, path or URL
            The table. A level that `fit` did not see is pooled if others were, and otherwise sets
            no indicator, with a warning in the log.

        Returns
        -------
        ndarray or scipy.sparse.csr_array
            Rows by `get_feature_names_out()`.
        """
        check_is_fitted(self)
        sparse_output = flag("sparse_output", self.sparse_output)
        with adding_hint("--missing", _GAPS_HINT):
            blocks = list(self._blocks(X))
        if not blocks:
            raise InputError("X has no rows.")
        if not issparse(blocks[0]):
            return np.concatenate(blocks)
        matrix = vstack(blocks, format="csr")
        return matrix if sparse_output else matrix.toarray()

    @documented
    def get_feature_names_out(self, input_features: object = None) -> Array:
        """The name of each feature, such as "town=Bath".

        Parameters
        ----------
        input_features : ignored

        Returns
        -------
        ndarray of str
        """
        check_is_fitted(self)
        return np.array(Encoding.from_json(self.encoding_).feature_names, object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.categorical = True
        tags.input_tags.allow_nan = self.missing == "mean"
        return tags

    def _blocks(self, X: Any) -> Iterator[Any]:
        encoding, unseen = Encoding.from_json(self.encoding_), Counter[str]()
        dtype = FLOAT32 if self.float32 else FLOAT64
        for rows in _read(X, encoding):
            codes = encoding.codes(rows.texts, len(rows.numbers))
            unseen.update(encoding.count_unseen(codes))
            numbers = encoding.filled(rows.numbers) if encoding.missing == "mean" else rows.numbers
            widen(dtype, numbers, rounding=True)  # It refuses what float32 cannot hold.
            block = wrap(encoding.matrix(numbers, codes, dtype)).as_matrix()
            for by_row, by_feature in encoding.gap_fills(numbers, codes):
                fill = csr_array(by_row[:, None]) @ csr_array(by_feature[None])
                block = block + fill.astype(dtype)
            yield block
        warn_of_new_levels(unseen)


def _read(X: Any, encoding: Encoding) -> Iterator[TableRows]:
    vocabularies, comma = Vocabularies(), encoding.decimal_comma
    for source in fetched_ahead(_sources(X)):
        table = open_table(source, encoding.inputs, budget(None), encoding.version, comma)
        yield from read_rows(table, encoding, vocabularies, training=False)


def _sources(X: Any) -> list[Any]:
    if not (is_table(X) or is_raw(X)):
        raise InputError(
            f"TableEncoder takes a data frame or a table file, not {type(X).__name__}."
        )
    return open_sources(X, {}, budget(None))[0]
