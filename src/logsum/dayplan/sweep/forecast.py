"""This module predicts a model's time and memory from its sizes. docs/performance.md says how well."""

from logsum.core.problem import Forecast
from logsum.dayplan.sweep.engine import Engine
from logsum.dayplan.sweep.model import DayPlanModel
from logsum.dayplan.sweep.schedule import Task

_ACTUAL = 0.8  # of a task's nominal time
_BYTES_A_GRAPH_ROW = 130
_TOUCHED = 0.6  # of a workspace: hours that nobody can use never take memory


def thread_bytes(engine: Engine, task: Task, width: int | None = None) -> float:
    """Predict the memory of a thread that solves this task, with `width` in place of its own."""
    vectors = engine.frame(task.landmarks).vectors
    return _TOUCHED * 8 * (width or task.width) * vectors + 16 * engine.network_on(*task.links).size


def forecast(model: DayPlanModel, tasks: list[Task], graph_rows: int = 0) -> Forecast:
    """Predict a gradient's cost. `graph_rows` counts the arrivals, departures and trips of the diaries' graphs."""
    engine, region, longest = model.engine, model.region, max(tasks, key=lambda task: task.seconds)
    width, network = max(task.width for task in tasks), engine.network_on(*longest.links)
    threads, seconds = (
        min(engine.threads_for(width, longest.structure, longest.landmarks), len(tasks)),
        _ACTUAL * sum(task.seconds for task in tasks),
    )
    arrays = [
        values
        for table in network.tables
        for values in (*(own for own, _ in table.features.values()), *table.known.values())
    ]
    links = sum(values.nbytes for values in arrays) + (12 if network.lean else 40) * network.size
    inputs = sum(skim.matrices.nbytes for skim in region.skims.values()) + len(region.person_ids) * (
        900 + 8 * model.columns
    )
    inputs += _BYTES_A_GRAPH_ROW * graph_rows
    each = thread_bytes(engine, longest, width)
    return Forecast(max(seconds / threads, _ACTUAL * longest.seconds), inputs + links + threads * each, threads)
