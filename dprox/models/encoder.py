"""The encoding of tables as a scikit-learn transformer."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, issparse, vstack
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from dprox.arrays import Array
from dprox.data.foreign import is_table
from dprox.data.matrices.tiling import wrap
from dprox.data.opening import is_raw
from dprox.data.roles import Roles
from dprox.data.tables.converting.in_process import encode_all
from dprox.data.tables.converting.schema import TablePlan, TableSchema
from dprox.data.tables.encoding import Encoding
from dprox.data.tables.options import TableOptions
from dprox.data.tables.readers.opening import open_sources, open_table
from dprox.data.tables.rows import read_rows
from dprox.data.tables.vocabulary import Vocabularies
from dprox.docstrings import documented
from dprox.engine.execution.memory import budget
from dprox.errors import InputError
from dprox.hints import Data, Names, Pairs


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
        Refuse missing values; or fill numbers with their mean, and make empty text a level.
    sparse_output : bool, default True
        Whether to return a sparse matrix if most features are indicators. `set_output` needs False.

    Attributes
    ----------
    encoding_ : dict
        The columns, with their levels and means.
    feature_names_in_ : ndarray
        The columns of the table that are used.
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
            The table, without its target or with that in `drop`.
        y : ignored

        Returns
        -------
        self
        """
        options = TableOptions.of(**{f.name: getattr(self, f.name) for f in fields(TableOptions)})
        if options.missing == "drop":
            raise InputError(
                "A transformer cannot drop rows: use missing='mean', or drop them first."
            )
        schema = TableSchema(_sources(X), Roles(), options, budget(None))
        self.encoding_: dict[str, Any] = encode_all(schema, _final_encoding)
        self.feature_names_in_: Array = np.array(Encoding.from_json(self.encoding_).inputs, object)
        self.n_features_in_ = len(self.feature_names_in_)
        return self

    @documented
    def transform(self, X: Data) -> Array | csr_array:
        """The features of a table, whose columns are matched by name.

        Parameters
        ----------
        X : data frame, path or URL
            The table. A level that `fit` did not see is pooled if others were, and otherwise sets
            no indicator.

        Returns
        -------
        ndarray or scipy.sparse.csr_array
            Rows by `get_feature_names_out()`.
        """
        check_is_fitted(self)
        if not (blocks := list(self._blocks(X))):
            raise InputError("X has no rows.")
        if not issparse(blocks[0]):
            return np.concatenate(blocks)
        matrix = vstack(blocks, format="csr")
        return matrix if self.sparse_output else matrix.toarray()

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

    def _blocks(self, X: Any) -> Iterator[Any]:
        encoding, vocabularies = Encoding.from_json(self.encoding_), Vocabularies()
        plan = TablePlan(encoding, np.dtype(np.float32 if self.float32 else np.float64), None)
        for source in _sources(X):
            table = open_table(
                source, encoding.inputs, budget(None), expects_comma=encoding.decimal_comma
            )
            for rows in read_rows(table, encoding, vocabularies, training=False):
                yield wrap(plan.encode(rows).X).as_matrix()


def _sources(X: Any) -> list[Any]:
    if not (is_table(X) or is_raw(X)):
        raise InputError(
            f"TableEncoder takes a data frame or a table file, not {type(X).__name__}."
        )
    return open_sources(X, {}, budget(None))[0]


def _final_encoding(batches: Iterator[Any], feature_names: object, encoding: Any) -> Any:
    """It is complete once every batch has been read."""
    deque(batches, maxlen=0)
    return encoding
