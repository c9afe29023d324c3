"""This is the function behind `logsum equilibrium`."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

from logsum.api.docstrings import documented
from logsum.api.model import AnyModel
from logsum.api.network_file import read_network
from logsum.api.params import ParamsInput
from logsum.api.running import Command, Folder, Options, TableInput, running
from logsum.core.checks import whole_number
from logsum.core.errors import InputError
from logsum.dayplan.inputs.spec import Spec

if TYPE_CHECKING:
    from logsum.api.equilibrium_result import Equilibrium
    from logsum.api.supply import Supply
    from logsum.core.arrays import Floats

_CHECKPOINT = "equilibrium-checkpoint.npz"
_FILES = ["model.toml", "skims.omx", "links.csv", "links.geojson", "loops.csv", "infeasible.csv", "report.html"]


@documented
def equilibrium(
    model: AnyModel,
    *,
    params: ParamsInput = None,
    gap: float = 1e-3,
    max_loops: int = 50,
    supply: Callable[[dict[str, Floats]], Any] | str | None = None,
    nodes: TableInput | None = None,
    links: TableInput | None = None,
    out: Folder | None = None,
    **options: Unpack[Options],
) -> Equilibrium:
    """Find the travel times at which the model's expected trips, once assigned to the roads, give the same times back.

    Parameters
    ----------
    {model}
    {params}
    gap : float, default 0.001
        In each period, the trip-weighted mean relative difference between the times going in and coming out must be
        under this, and so must the assignment's relative gap.
    max_loops : int, default 50
        The loops before it gives up. With `out`, the same call then goes on from a checkpoint.
    supply : function or str, optional
        Your own assignment. A function gets the trips as `export_omx` gives them, by "MODE__PERIOD", and returns
        skims in any form that `skims` takes. A command gets the paths of an OMX file to read and of one to write. By
        default, AequilibraE assigns the trips to the model's [network], which needs the extra `network`.
    nodes, links : DataFrame or path, optional
        These replace the files under [network] in this call. The result's model still names the files.
    {out}
    {options}

    Returns
    -------
    Equilibrium

    Raises
    ------
    NoEstimateError
        If the gaps do not close. Its `parameters` are the periods concerned.

    Examples
    --------
    >>> model = logsum.example("smallnet", "demo")
    >>> free = pd.read_csv("demo/skims.csv").pivot(index="origin", columns="destination", values="car_time")
    >>> found = logsum.equilibrium(model, supply=lambda trips: {"car_time": free * (1 + trips["car"] / 2000)})
    >>> bool(found.loops["gap"].iloc[-1] < 0.001)
    True
    """
    if not (isinstance(gap, Real) and 0 < gap < 1):
        raise InputError(f"gap must be a number between 0 and 1, such as 0.001, not {gap}.")
    if not (supply is None or callable(supply) or (isinstance(supply, str) and supply.strip())):
        raise InputError(f"supply must be a function or a command, not {supply!r}.")
    max_loops, frames = whole_number("max_loops", max_loops), {"nodes": nodes, "links": links}
    with running("equilibrium", model, params, out, _FILES, options) as command:
        if not isinstance(spec := command.spec, Spec):
            raise InputError("a table model has no trips between zones to assign.")
        network = read_network(command.model._file.document, spec, whole=supply is None)
        import numpy as np

        from logsum.api.equilibrium_result import Equilibrium, keep_other_models
        from logsum.api.supplied_skims import OwnSkims
        from logsum.api.supply import RoadSupply, UserSupply
        from logsum.dayplan.demand.matrices import for_matrices, trip_matrices
        from logsum.policy.equilibrium import settle
        from logsum.run.array_checkpoint import ArrayCheckpoint

        if out is not None:
            keep_other_models(Path(out))
        own, facts = OwnSkims(command.model, spec), {}
        side = RoadSupply(spec, network, own, frames) if supply is None else UserSupply(spec, network, own, supply)
        values = {name: parameter.value for name, parameter in spec.parameters.by_name.items()}

        def demand(skims: Mapping[str, Floats]) -> Floats:
            trial = own.trial(skims)
            current = cast("Spec", trial._with_values(values))
            people = trial._population(for_matrices(current))
            command.stop_if_infeasible(people)
            facts.update(command.facts(people), persons=people.causes.kept)
            kept = np.flatnonzero(~people.causes.infeasible)
            return trip_matrices(people, current.parameters.theta, kept)[:, own.used]

        checkpoint = (
            None if out is None else ArrayCheckpoint(Path(out) / _CHECKPOINT, _fingerprint(command, side, supply))
        )
        plain = [name for role, name in network.skims.items() if role == "toll"]
        settled = settle(side.start, demand, side, own.periods, plain, float(gap), max_loops, checkpoint)
        facts["model_files"] += tuple(Path(p).absolute() for p in frames.values() if isinstance(p, str | PathLike))
        result = Equilibrium.of(settled, side, **facts)
    if out is not None and checkpoint:
        result.save(out)
        checkpoint.remove()
    return result


def _fingerprint(command: Command, side: Supply, supply: Any) -> str:
    """Tell one run from another. A checkpoint only says where to go on from: the last loop is always computed anew."""
    stamps = []
    for path in command.model._files:
        with suppress(OSError):
            stamps.append((path.stat().st_size, path.stat().st_mtime_ns))
    described = command.model._file.document, command.spec.parameters, stamps, getattr(supply, "__qualname__", supply)
    digest = hashlib.sha256(repr(described).encode())
    for array in (*side.start.values(), *(side.roads.columns.values() if side.roads else ())):
        digest.update(array.tobytes())
    return digest.hexdigest()
