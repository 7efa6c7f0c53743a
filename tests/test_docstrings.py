"""`help()` and the type hints describe every public name, and the examples in them run."""

import ast
import doctest
import inspect
import re
from dataclasses import fields
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from sklearn.datasets import load_iris

import dprox
from dprox.data.store import write_store
from dprox.data.tables.options import TableOptions
from dprox.hints import TableKeywords
from dprox.models.fitting.options import FitKeywords, FitOptions

# These serve only the authors of new parts.
EXTENSION_POINTS = {"resolve", "Situation", "Progress"}


def public_names():
    for name in dprox.__all__:
        value = getattr(dprox, name)
        if not inspect.ismodule(value):
            yield name, value
            continue
        for inner in getattr(value, "__all__", None) or vars(value):
            member = getattr(value, inner)
            home = getattr(member, "__module__", "")
            if home.startswith(value.__name__) and inner not in EXTENSION_POINTS:
                yield f"{name}.{inner}", member


PUBLIC = {name: value for name, value in public_names() if not inspect.isabstract(value)}
PUBLIC["write_store"] = write_store
METHODS = {
    f"{kind.__name__}.{name}": method
    for kind in (dprox.SparseLogisticRegressionCV, dprox.TableEncoder)
    for name, method in inspect.getmembers(kind, inspect.isfunction)
    if name[0] != "_" and method.__module__.startswith("dprox")
}
WITH_EXAMPLES = PUBLIC | {"Loss": dprox.losses.Loss, "Penalty": dprox.penalties.Penalty}
WITH_EXAMPLES |= {name: method for name, method in METHODS.items() if ">>>" in method.__doc__}


def described(value, section):
    """The names under a numpydoc heading."""
    found = re.search(rf"^{section}\n-+\n(.*?)(\n\n|\Z)", inspect.getdoc(value), re.M | re.S)
    lines = re.findall(r"^\**(\w[\w, ]*?)(?: : .*)?$", found[1] if found else "", re.M)
    return {name for line in lines for name in line.split(", ")}


@pytest.mark.parametrize("name", [name for name in PUBLIC | METHODS if name != "InputError"])
def test_every_parameter_is_described(name):
    value = (PUBLIC | METHODS)[name]
    signature = inspect.signature(value)
    named = {one.name for one in signature.parameters.values() if one.kind is not one.VAR_KEYWORD}
    assert named - {"self"} <= described(value, "Parameters")
    assert "numpy._typing" not in str(signature), "help() would fill the screen with the signature"


def test_the_package_lists_every_public_name():
    assert set(dprox.__all__) <= set(re.findall(r"\w+", dprox.__doc__))


def test_every_fitted_attribute_is_described():
    X, y = load_iris(return_X_y=True)
    model = dprox.LassoCV(alphas=5).fit(X, y)
    assert {name for name in vars(model) if name[-1] == "_"} <= described(type(model), "Attributes")
    for result in model.result_, model.path_, model.curve_:
        assert {field.name for field in fields(result)} == described(type(result), "Attributes")


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    example = doctest.DocTestParser().get_doctest(WITH_EXAMPLES[name].__doc__, {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    plt.close("all")
    assert attempted > 0
    assert failed == 0


def test_editors_see_every_lazy_name_in_its_own_module():
    stub = ast.parse(Path(dprox.__file__).with_suffix(".pyi").read_text())
    homes = {
        alias.asname: node.module
        for node in ast.walk(stub)
        if isinstance(node, ast.ImportFrom) and node.module != "typing"
        for alias in node.names
    }
    assert homes == {
        name: getattr(getattr(dprox, name), "__module__", "dprox") for name in dprox.__all__
    }


@pytest.mark.parametrize(
    ("keywords", "options"), [(FitKeywords, FitOptions), (TableKeywords, TableOptions)]
)
def test_editors_see_every_option_that_is_passed_on(keywords, options):
    assert list(keywords.__annotations__) == [field.name for field in fields(options)]
