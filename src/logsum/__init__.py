"""Logsum: dynamic discrete choice models, of whole day plans or given as tables, estimated exactly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from logsum.api.calibrate import calibrate
    from logsum.api.calibrate_result import Calibration
    from logsum.api.check import check
    from logsum.api.check_result import Check
    from logsum.api.commands import score, simulate
    from logsum.api.compare import Comparison, compare
    from logsum.api.elasticities import elasticities
    from logsum.api.elasticities_result import Elasticities
    from logsum.api.equilibrium import equilibrium
    from logsum.api.equilibrium_result import Equilibrium
    from logsum.api.estimate import estimate
    from logsum.api.estimate_result import Estimate
    from logsum.api.example import example
    from logsum.api.export import export_matsim, export_omx, export_tables
    from logsum.api.export_result import Agents, Matrices, TravelTables
    from logsum.api.model import Model, load
    from logsum.api.results import Score, Simulation
    from logsum.api.solve import solve, turns
    from logsum.api.solve_result import SolvedModel
    from logsum.api.study import study
    from logsum.api.study_result import Study
    from logsum.api.validate import validate
    from logsum.api.validate_result import Validation
    from logsum.api.welfare import welfare
    from logsum.api.welfare_result import Welfare
    from logsum.core.errors import InfeasibleError, InputError, LogsumError, NoEstimateError

__version__ = "0.3.0"
__all__ = [
    "Agents", "Calibration", "Check", "Comparison", "Elasticities", "Equilibrium", "Estimate", "InfeasibleError",
    "InputError", "LogsumError", "Matrices", "Model", "NoEstimateError", "Score", "Simulation", "SolvedModel", "Study",
    "TravelTables", "Validation", "Welfare", "calibrate", "check", "compare", "elasticities", "equilibrium", "estimate",
    "example", "export_matsim", "export_omx", "export_tables", "load", "score", "simulate", "solve", "study", "turns",
    "validate", "welfare",
]  # fmt: skip

# Lightest first: a name is imported on first use, so that `logsum --help` need not wait for pandas and Numba.
_HOMES = (
    "core.errors", "api.model", "api.commands", "api.check", "api.estimate", "api.example", "api.welfare",
    "api.validate", "api.export", "api.study", "api.solve", "api.elasticities", "api.calibrate", "api.equilibrium",
    "api.compare", "api.results", "api.estimate_result", "api.welfare_result", "api.validate_result",
    "api.export_result", "api.study_result", "api.solve_result", "api.elasticities_result", "api.calibrate_result",
    "api.equilibrium_result", "api.check_result",
)  # fmt: skip
_LIBRARIES = ("drop7", "fitted", "importance", "search")


def __getattr__(name: str) -> Any:
    if name in _LIBRARIES:
        return import_module(f"logsum.{name}")
    for home in _HOMES if name in __all__ else ():
        if hasattr(module := import_module(f"logsum.{home}"), name):
            return getattr(module, name)
    raise AttributeError(f"module 'logsum' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*__all__, *_LIBRARIES, "__version__"]
