"""No module depends on itself, even through imports in functions or for type checking."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import dprox

ROOT = Path(dprox.__file__).parent


def module_name(file):
    return ".".join(file.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


def imported(file):
    """Each name that may be a module, with the module to fall back on if it is not."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from ((alias.name, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import"
            yield from ((f"{node.module}.{alias.name}", node.module) for alias in node.names)


def test_there_is_no_import_cycle():
    files = {module_name(file): file for file in ROOT.rglob("*.py")}
    graph = {
        module: {name if name in files else parent for name, parent in imported(file)} & {*files}
        for module, file in files.items()
    }
    order = list(TopologicalSorter(graph).static_order())  # its error lists the cycle
    assert order.index("dprox.data.source") < order.index("dprox.data.opening")
