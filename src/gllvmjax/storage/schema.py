"""The names that a saved fit uses, each beside the class or attribute that holds it today.

The stored names are part of the format and never change. Renaming a class or an attribute changes only the right-hand
side of these tables. A stored field that is added, removed or redefined needs a new version and a migration.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gllvmjax.likelihood.laplace.quadrature import Layer, Pair, Rule
from gllvmjax.optimise.curvature import Curvature
from gllvmjax.optimise.penalty import Penalty, Trouble
from gllvmjax.optimise.problem import End
from gllvmjax.priors.prior import LKJ, MatrixF, Prior, Student


class RecordType(NamedTuple):
    python_type: type
    attributes: Mapping[str, str]  # by stored name


def read_attributes(value: object, attributes: Mapping[str, str]) -> dict[str, Any]:
    return {name: getattr(value, attribute) for name, attribute in attributes.items()}


def get_arguments(stored: Mapping[str, Any], attributes: Mapping[str, str]) -> dict[str, Any]:
    return {attributes[name]: value for name, value in stored.items()}


def _map_names(*unchanged: str, **renamed: str) -> dict[str, str]:
    """`renamed` maps a stored name to an attribute of another name."""
    return {name: name for name in unchanged} | renamed


CONTROL = _map_names("optimizer", "start", "n_starts", "seed", "progress", "max_iter")
DESIGN_OPTIONS = _map_names("family", "trait", "unit", "unit_obs", "weights")
OPTIMUM = _map_names("curvature", "method", "success", "message", "iterations", "evaluations", "ends")
SEARCH_STATE = _map_names("rule", "penalty", "failed_solves")
RECORDS = {
    "Student": RecordType(Student, _map_names("df", "mean", "scale", "half")),
    "LKJ": RecordType(LKJ, _map_names("shape")),
    "MatrixF": RecordType(MatrixF, _map_names("nu", "delta", "scale")),
    "Prior": RecordType(
        Prior, _map_names("coefficients", "sd", "loadings", "correlation", "covariance", "range", "rho")
    ),
    "Rule": RecordType(Rule, _map_names("pairs", "exact")),
    "Pair": RecordType(Pair, _map_names("inner", "outer")),
    "Layer": RecordType(Layer, _map_names("stage", "columns", "nodes")),
    "Penalty": RecordType(Penalty, _map_names("trouble", "ridge", "centre")),
    "Trouble": RecordType(Trouble, _map_names("runaway", "separated", "zero_separated", "shared_separated")),
    "Curvature": RecordType(Curvature, _map_names("root", "flat", "downhill", "smallest", "resolution", "beta_slope")),
    "End": RecordType(End, _map_names("value", "theta")),
}
