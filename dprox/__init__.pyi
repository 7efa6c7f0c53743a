# What editors and type checkers see in place of the lazy names of __init__.py.
from typing import TYPE_CHECKING

__version__: str

if TYPE_CHECKING:  # so that mypy does not start its analysis of the package from these
    from dprox import losses as losses
    from dprox import penalties as penalties
    from dprox import plots as plots
    from dprox import restarts as restarts
    from dprox import solvers as solvers
    from dprox import steps as steps
    from dprox.conversion import convert as convert
    from dprox.datasets import open_dataset as open_dataset
    from dprox.errors import InputError as InputError
    from dprox.models.encoder import TableEncoder as TableEncoder
    from dprox.models.estimators import ElasticNet as ElasticNet
    from dprox.models.estimators import ElasticNetCV as ElasticNetCV
    from dprox.models.estimators import GeneralizedLinearModel as GeneralizedLinearModel
    from dprox.models.estimators import GeneralizedLinearModelCV as GeneralizedLinearModelCV
    from dprox.models.estimators import Lasso as Lasso
    from dprox.models.estimators import LassoCV as LassoCV
    from dprox.models.estimators import SparseLogisticRegression as SparseLogisticRegression
    from dprox.models.estimators import SparseLogisticRegressionCV as SparseLogisticRegressionCV
    from dprox.models.estimators import load as load
    from dprox.models.paths import path as path
    from dprox.models.traits import fit_traits as fit_traits
    from dprox.solvers.checks import check_gradient as check_gradient
    from dprox.solvers.checks import check_prox as check_prox
    from dprox.solvers.minimization import minimize as minimize
