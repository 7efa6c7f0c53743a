"""Penalties and constraints on the coefficients."""

from dprox.parameters import choose
from dprox.penalties.base import Penalty
from dprox.penalties.constraints import Box, L1Ball, L2Ball, Simplex
from dprox.penalties.elastic_net import L1, ElasticNet, Ridge, Zero
from dprox.penalties.nonconvex import MCP, SCAD
from dprox.penalties.norms import GroupL1, Nuclear

__all__ = [
    "BY_NAME",
    "L1",
    "MCP",
    "SCAD",
    "Box",
    "ElasticNet",
    "GroupL1",
    "L1Ball",
    "L2Ball",
    "Nuclear",
    "Penalty",
    "Ridge",
    "Simplex",
    "Zero",
    "resolve",
]

BY_NAME: dict[str, type[Penalty]] = {
    "l1": L1,
    "elasticnet": ElasticNet,
    "ridge": Ridge,
    "l2": Ridge,
    "group": GroupL1,
    "simplex": Simplex,
    "l1_ball": L1Ball,
    "l2_ball": L2Ball,
    "nuclear": Nuclear,
    "mcp": MCP,
    "scad": SCAD,
    "none": Zero,
}


def resolve(penalty: str | Penalty | None) -> Penalty:
    """The penalty itself, or the one of this name at unit strength."""
    return Zero() if penalty is None else choose("penalty", penalty, Penalty, BY_NAME)
