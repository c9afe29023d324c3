"""The sweep's rate in useful edge multiply-adds: on `city`, and on variants of it that defeat its ways of sharing work.

An edge is useful if it is a real link, for a real group of persons, at a step that is swept. Padding, spare lanes and
all that is skipped count for nothing. With --write, the rows go into docs/performance.md.
"""

import sys
import tempfile

import numpy as np
import pandas as pd
from measure import call, show

import logsum
from logsum.api.loading import read_document, read_model
from logsum.dayplan.kernels.arguments import TOUR
from logsum.dayplan.population import DayPlanPopulation
from logsum.dayplan.sweep.solver import Request
from logsum.run.threads import using_threads

VARIANTS = {  # what each changes in the model file, and the persons it is timed on
    "`city`": ({}, None),
    "modes that read `purpose`": (
        {
            "modes": {
                mode: {"utility": "inherited - 0.02 * time * (purpose == 'shop')"} for mode in ("car", "bus", "walk")
            }
        },
        None,
    ),
    "stays that read `duration` in every zone": (
        {"activities": {name: {"per_minute": "inherited - 1e-5 * duration"} for name in ("shop", "leisure")}},
        None,
    ),
    "96 layers": ({"activities": {name: {"max_times": 3} for name in ("shop", "leisure")}}, 500),
    "cost over own income": (
        {"modes": {m: {"utility": "inherited + cost * skim.km / person.own"} for m in ("car", "bus")}},
        200,
    ),
    "own walking speed": ({"modes": {"walk": {"time": "inherited * person.own"}}}, 200),
    "utilities that need logs": ({"parameters": {"asc_car": 90}}, 100),
}


def real_links(table):
    """Return [most steps + 1, tile]: the links of up to so many steps, without the padding."""
    real = np.isfinite(table.log_weights).reshape(-1, table.tile).sum(axis=1)
    by_segment = np.diff(np.append(0, real.cumsum())[table.segments]).reshape(-1, len(table.origins))
    return np.vstack([np.zeros(len(table.origins)), by_segment.cumsum(axis=0)])


def useful_edges(model, tasks):
    day, total = model.engine.day, 0
    for task in tasks:
        network = model.engine.network(task.structure, task.width)
        real = list(map(real_links, network.tables))
        batches = [(job.batch, job.filled) for job in task.jobs]
        for batch, lanes in batches + ([(task.tail, len(set(task.tail.groups)))] if task.tail else []):
            left = [batch.origins[0][table.origins].any(axis=1) for table in network.tables]
            sums = [(own.sum(axis=1), own[:, tiles].sum(axis=1)) for own, tiles in zip(real, left, strict=True)]
            for layer in range(batch.begin, batch.end):
                first, last = batch.window[layer].tolist()
                for trip_type in np.flatnonzero(batch.running & (day.trip_types[:, TOUR] == layer % day.tours)):
                    for k, index in enumerate(network.links.table_at[trip_type, first:last].tolist(), first):
                        counts = sums[index][int(k < batch.flexible[layer])]
                        total += lanes * counts[min(last - k + 1, len(counts) - 1)]
    return total


def measure(folder, changes, size):
    """Return the useful edges, and the seconds of a gradient's sweeps."""
    persons = pd.read_csv(f"{folder}/persons.csv")[:size]
    persons["own"] = np.random.default_rng(0).lognormal(0, 0.2, len(persons))
    spec = read_model(read_document(changes, folder)[0], None).spec
    model, theta = DayPlanPopulation(spec, {"persons": persons}).model, spec.parameters.theta
    tasks, request = model.tasks_for(np.arange(len(persons))), Request(np.ones(model.group_count))
    seconds, _ = call(lambda: list(model.sweep(lambda solved: solved.features, model.at(theta), tasks, request)), 1)
    if changes.get("parameters"):  # the logs share no tails
        tasks = [task.unshared() for task in tasks]
    return useful_edges(model, tasks), seconds


def table(folder, write, only=()):
    with using_threads(None):
        for name, variant in VARIANTS.items():
            if name == "`city`" or not only or any(word in name for word in only):
                edges, seconds = measure(folder, *variant)
                if name == "`city`":
                    plain = seconds / edges
                show("## The sweep", [name, f"{edges:.2g}", f"{seconds / edges / plain:.1f}"], write)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        logsum.example("city", scratch)
        print("| Variant of `city` | Edges | A gradient's time an edge |\n|---|---|---|")
        table(scratch, "--write" in sys.argv, [word for word in sys.argv[1:] if word != "--write"])
