"""Every other loss and penalty, beside its fastest peer at the same objective. Needs skglm."""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import dprox
from benchmarks import family_peers as peers
from benchmarks.measuring import timed
from dprox import losses, penalties

SHAPES = {"tall": (20_000, 500), "wide": (500, 5_000)}
TOL = 1e-6  # dprox's default: a peer must come this near to its objective, relative to the null one
PEER_TOLS = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8)
N_ALPHAS, EPS = 10, 0.05  # of a path; a single fit takes its last alpha
N_TRUE, GROUP_SIZE, WIDTH = 20, 5, 4


class Case(NamedTuple):
    loss: losses.Loss
    penalty: Callable[[int], penalties.Penalty]  # for so many columns
    peer: peers.Peer | None = None
    target: str = "noisy"
    alpha: float | None = None  # for a penalty that holds no column at zero
    intercept: bool = True


def groups(size: int) -> Callable[[int], penalties.Penalty]:
    return lambda n_columns: penalties.GroupL1(np.arange(n_columns) // size)


def same(penalty: penalties.Penalty) -> Callable[[int], penalties.Penalty]:
    return lambda n_columns: penalty


SQUARED, L1, RIDGE = losses.Squared(), same(penalties.L1()), same(penalties.Ridge())
CASES = {
    "Huber": Case(losses.Huber(), L1, peers.huber),
    "Poisson": Case(losses.Poisson(), L1, peers.poisson, "counts"),
    "multinomial": Case(losses.Multinomial(), L1, peers.multinomial, "classes"),
    "hinge, ridge": Case(losses.Hinge(), RIDGE, peers.svm, "labels", 0.01, intercept=False),
    "hinge, L1": Case(losses.Hinge(), L1, None, "labels"),
    "absolute": Case(losses.Absolute(), L1, peers.quantile),
    "quantile": Case(losses.Quantile(0.9), L1, peers.quantile),
    "ridge": Case(SQUARED, RIDGE, peers.ridge, alpha=0.1),
    "group": Case(SQUARED, groups(GROUP_SIZE), peers.group),
    "multi-task": Case(SQUARED, groups(1), peers.multi_task, "tasks"),
    "box": Case(SQUARED, same(penalties.Box(0, 0.01)), peers.box, alpha=1, intercept=False),
    "simplex": Case(SQUARED, same(penalties.Simplex(5)), alpha=1),
    "L1 ball": Case(SQUARED, same(penalties.L1Ball(10)), alpha=1),
    "L2 ball": Case(SQUARED, same(penalties.L2Ball(1)), alpha=1),
    "nuclear": Case(SQUARED, same(penalties.Nuclear()), None, "tasks"),
    "MCP": Case(SQUARED, same(penalties.MCP()), peers.mcp),
    "SCAD": Case(SQUARED, same(penalties.SCAD()), peers.scad),
}


def make_data(shape: tuple[int, int], seed: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Columns that correlate at 0.6 with their neighbours, and a target of each kind."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal(shape[::-1])
    for column in range(1, len(X)):
        X[column] = 0.6 * X[column - 1] + 0.8 * X[column]
    signals = X[rng.choice(len(X), N_TRUE, replace=False)].T @ rng.normal(size=(N_TRUE, WIDTH))
    tasks = signals + 2 * rng.standard_normal(signals.shape)
    noisy, counts = tasks[:, 0].copy(), rng.poisson(np.exp(signals[:, 0] / 5))
    targets = {"noisy": noisy, "counts": 1.0 * counts, "labels": 1.0 * (noisy > 0)}
    return X.T.copy(), targets | {"classes": tasks.argmax(axis=1), "tasks": tasks}


@dataclass(frozen=True)
class Row:
    name: str
    seconds: float
    passes: int
    rival: str
    rival_seconds: float
    remark: str = ""

    @property
    def ratio(self) -> float:
        return self.rival_seconds / self.seconds

    def __str__(self) -> str:
        ours = f"| {self.name} | {self.seconds:.3f} | {self.passes} | {self.rival} "
        return ours + f"| {self.rival_seconds:.3g} | {self.ratio:.3g}{self.remark} |"


def fastest(call: Callable[[], Any]) -> tuple[float, Any]:
    """The best of up to three runs, within about a third of a second."""
    seconds, result = timed(call)
    repeats = [timed(call)[0] for _ in range(min(int(0.3 / seconds), 2))]
    return min([seconds, *repeats]), result


def objectives(problem: peers.Problem, points: list[peers.Point]) -> np.ndarray:
    X, y, loss = problem.X, problem.y.reshape(len(problem.y), -1), problem.loss
    return np.array(
        [
            loss.value(y, (X @ coef + intercept).reshape(len(X), -1)).sum(axis=1).mean()
            + problem.penalty.scaled(alpha).value(coef)
            for alpha, (coef, intercept) in zip(problem.alphas, points, strict=True)
        ]
    )


def time_peer(peer: peers.Peer, problem: peers.Problem, enough: np.ndarray) -> tuple[float, str]:
    """Its time at the loosest tolerance that is enough or, failing that, a lower bound."""
    for tol in PEER_TOLS:
        seconds, points = fastest(partial(peer, problem, tol))
        if points and (objectives(problem, points) <= enough).all():
            return seconds, ""
        if seconds > problem.patience / 2:
            break
    return seconds, " or more"


def measure(
    name: str, case: Case, X: np.ndarray, y: np.ndarray, whole_path: bool, patience: float
) -> Row:
    penalty = case.penalty(X.shape[1])
    options = {"loss": case.loss, "penalty": penalty, "fit_intercept": case.intercept}
    lowest = case.alpha or EPS * dprox.path(X, y, 1, **options).alphas[0]
    alphas = np.geomspace(lowest / EPS, lowest, N_ALPHAS) if whole_path else np.array([lowest])
    if whole_path:
        seconds, path = fastest(partial(dprox.path, X, y, alphas, **options))
        result, points = path.result, [(path.coef(k).T, b) for k, b in enumerate(path.intercepts)]
    else:
        seconds, model = fastest(lambda: dprox.GeneralizedLinearModel(lowest, **options).fit(X, y))
        result, points = model.result_, [(np.squeeze(model.coef_.T), model.intercept_)]
    ours = name + ("" if result.converged else " (not converged)"), seconds, result.n_passes
    if case.peer is None:
        return Row(*ours, "one pass", fastest(lambda: (X @ X[0]) @ X)[0])
    problem = peers.Problem(X, np.asfortranarray(X), y, case.loss, penalty, alphas, patience)
    enough = objectives(problem, points) + TOL * result.null_objective
    return Row(*ours, case.peer.__doc__, *time_peer(case.peer, problem, enough))


def rows(names: list[str], shapes: list[str], seed: int, patience: float) -> Iterator[Row]:
    small_X, small_targets = make_data((200, 40), seed)
    for name in names:  # compiles both sides' kernels
        measure(name, CASES[name], small_X, small_targets[CASES[name].target], False, patience)
    for shape in shapes:
        X, targets = make_data(SHAPES[shape], seed)
        for name, case in ((name, CASES[name]) for name in names):
            y = targets[case.target]
            yield (single := measure(f"{name}, {shape}", case, X, y, False, patience))
            if single.remark:  # the peer could not finish even one fit
                case = case._replace(peer=None)
            if not isinstance(case.penalty(X.shape[1]), penalties.constraints.Constraint):
                yield measure(f"{name}, {shape}, path", case, X, y, True, patience)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--patience", type=float, default=3, help="seconds for a slow peer")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # the table says who fell short
    measured = []
    for row in rows(arguments.cases, arguments.shapes, arguments.seed, arguments.patience):
        print(row, file=sys.stderr)
        measured.append(row)
    print("| Case | dprox, s | Passes | Beside | Its time, s | Its time over dprox's |")
    print("|---|---|---|---|---|---|")
    print(*sorted(measured, key=lambda row: (row.rival == "one pass", row.ratio)), sep="\n")


if __name__ == "__main__":
    main()
