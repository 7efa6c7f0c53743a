"""The tools compared. Each module has `load(problem, variant)` and `solve(data, problem, tol)`.

Only `solve` is timed. A `tol` of None stands for the tool's default.
"""

from collections.abc import Callable
from typing import Any, NamedTuple


class Tool(NamedTuple):
    """One way to run a library. `tolerances` go from the loosest to the tightest."""

    family: str
    module: str
    variant: str = ""
    environment: str = "dprox"
    tolerances: tuple[float | None, ...] = (None,)
    supports: Callable[[Any, str], bool] = lambda workload, task: True

    @property
    def name(self) -> str:
        return f"{self.family}:{self.variant}" if self.variant else self.family

    @property
    def is_peer(self) -> bool:
        return self.environment != "dprox"

    @property
    def warms_up(self) -> bool:
        """Whether the tool compiles on first use."""
        return self.family.startswith(("dprox", "skglm"))

    def layout(self, storage: str) -> str:
        if self.is_peer and self.family != "dask-glm":
            return "columns"
        return storage


def _decades(first: int, last: int) -> tuple[float, ...]:
    return tuple(10.0**-power for power in range(first, last + 1))


def _in_memory(workload: Any, task: str) -> bool:
    return workload.storage == "memory"


def _on_disk(workload: Any, task: str) -> bool:
    return workload.storage != "memory"


def _elastic_net(workload: Any, task: str) -> bool:
    return _in_memory(workload, task) and workload.loss == "squared" and workload.group_size == 1


def _has_gram(workload: Any, task: str) -> bool:
    return _elastic_net(workload, task) and workload.data not in ("sparse", *_WIDE)


def _for_adelie(workload: Any, task: str) -> bool:
    return _in_memory(workload, task) or workload.data in ("huge", "genotypes", "polygenic")


def _for_skglm(workload: Any, task: str) -> bool:
    return _in_memory(workload, task) and workload.loss != "multinomial"


def _for_skglm_float32(workload: Any, task: str) -> bool:
    return _in_memory(workload, task) and workload.loss == "squared"  # the others do not compile


def _for_celer(workload: Any, task: str) -> bool:
    return _elastic_net(workload, task) and workload.l1_ratio == 1 and task != "cv"


def _for_liblinear(workload: Any, task: str) -> bool:
    plain = workload.loss == "logistic" and workload.l1_ratio == workload.group_size
    return plain and _in_memory(workload, task) and task != "cv"


def _for_dask_glm(workload: Any, task: str) -> bool:
    plain = workload.loss in ("squared", "logistic") and workload.l1_ratio == workload.group_size
    return plain and task == "one" and workload.data not in ("sparse", "genotypes")


def _for_command(workload: Any, task: str) -> bool:
    return workload.storage in ("store", "zstd") and task == "one"


def _both_precisions(family: str, module: str, *rest: Any, prefix: str = "") -> list[Tool]:
    return [Tool(family, module, f"{prefix}float{bits}", *rest) for bits in (32, 64)]


_WIDE = ("wide", "wide-correlated", "support", "riboflavin")
TOOLS = [
    Tool(
        "read", "read", supports=lambda workload, task: task == "one" and _on_disk(workload, task)
    ),
    Tool("dprox", "dprox_api"),
    Tool("dprox-cluster", "dprox_cluster", supports=_on_disk),
    Tool("dprox-cli", "dprox_cli", supports=_for_command),
    Tool("skglm", "skglm_peer", "float32", "peers", _decades(5, 11), _for_skglm_float32),
    Tool("skglm", "skglm_peer", "float64", "peers", _decades(5, 11), _for_skglm),
    *_both_precisions("adelie", "adelie_peer", "adelie", _decades(9, 18), _for_adelie),
    *_both_precisions("celer", "celer_peer", "peers", _decades(5, 9), _for_celer),
    *_both_precisions("sklearn", "sklearn_peer", "peers", _decades(5, 9), _elastic_net),
    *_both_precisions(
        "sklearn", "sklearn_peer", "peers", _decades(5, 9), _has_gram, prefix="gram-"
    ),
    Tool("liblinear", "liblinear_peer", "float64", "peers", _decades(5, 8), _for_liblinear),
    Tool("dask-glm", "dask_glm_peer", "", "peers", (1e-14,), _for_dask_glm),
]
