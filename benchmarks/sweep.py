"""The sweep's rate in useful edge multiply-adds: on `city`, and on variants of it that defeat its ways of sharing work.

An edge is useful if it is a real link, for a real group of persons, at a step that is swept. Padding, spare lanes and
all that is skipped count for nothing.
"""

import tempfile

import numpy as np
import pandas as pd
from measure import call, yardstick

import logsum
from logsum.api.loading import read_document, read_model
from logsum.dayplan.population import DayPlanPopulation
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
    "96 layers": ({"activities": {name: {"max_times": 3} for name in ("shop", "leisure")}}, 1500),
    "cost over own income": (
        {"modes": {m: {"utility": "inherited + cost * skim.km / person.own"} for m in ("car", "bus")}},
        600,
    ),
    "own walking speed": ({"modes": {"walk": {"time": "inherited * person.own"}}}, 600),
    "utilities that need logs": ({"parameters": {"asc_car": 90}}, 100),
}


def useful_edges(model, tasks):
    day, total = model.engine.day, 0
    for task in tasks:
        network = model.engine.network(task.structure, task.width)
        real = []  # [table][most steps, tile]
        for table in network.tables:
            by_segment = np.diff(
                np.append(0, table.real.reshape(len(table.destinations), -1).sum(axis=1).cumsum())[table.segments]
            )
            real.append(
                np.vstack([np.zeros(len(table.origins)), by_segment.reshape(-1, len(table.origins)).cumsum(axis=0)])
            )
        batches = [(job.batch, job.filled) for job in task.jobs]
        batches += [(task.tail, len(set(task.tail.groups)))] if task.tail else []
        for batch, lanes in batches:
            for layer in range(batch.begin, batch.end):
                for trip_type in np.flatnonzero(batch.running & (day.trip_types[:, 0] == layer % day.tours)):
                    for k in range(*batch.window[layer]):
                        index = network.links.table_at[trip_type, k]
                        tiles = real[index][min(batch.window[layer, 1] - k, len(real[index]) - 1)]
                        if k < batch.flexible[layer]:
                            tiles = tiles[batch.origins[0][network.tables[index].origins].any(axis=1)]
                        total += lanes * tiles.sum()
    return total


def edge_list_rate(network):
    """Edges a second of the published way, in NumPy on one core and all in its cache: an exp for each."""
    table = network.tables[0]
    order = np.argsort(table.origin[table.real], kind="stable")
    targets, utilities = (
        table.destination[table.real][order].astype(np.intp),
        -np.random.default_rng(0).random(len(order)),
    )
    starts, values = np.flatnonzero(np.diff(table.origin[table.real][order], prepend=-1)), np.zeros(targets.max() + 1)
    return len(order) / call(lambda: np.log(np.add.reduceat(np.exp(utilities + values[targets]), starts)), 101)[0]


def measure(folder, changes, size):
    persons = pd.read_csv(f"{folder}/persons.csv")[:size]
    persons["own"] = np.random.default_rng(0).lognormal(0, 0.2, len(persons))
    spec = read_model(read_document(changes, folder)[0], None).spec
    model, theta = DayPlanPopulation(spec, {"persons": persons}).model, spec.parameters.theta
    tasks, masses = model.tasks_for(np.arange(len(persons))), np.ones(model.group_count)
    seconds = [
        call(lambda m=m: list(model.sweep(model.expected_features, theta, tasks, m)), 3)[0] for m in (None, masses)
    ]
    edges, unshared = (useful_edges(model, own) for own in (tasks, [task.unshared() for task in tasks]))
    return edges, *seconds, model.engine.network(0, tasks[0].width), unshared / edges


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        logsum.example("city", folder)
        Y = yardstick()
        print(f"Y = {Y:.3f} s\n\n| Model | Edges | Backward, G a second | Of BLAS | A gradient's time an edge |")
        with using_threads(None):
            for name, variant in VARIANTS.items():
                edges, backward, gradient, network, saving = measure(folder, *variant)
                if name == "`city`":
                    plain, rate, listed, unshared = gradient / edges, edges / backward, edge_list_rate(network), saving
                share, slower = edges / backward / (1e11 / Y), gradient / edges / plain
                print(
                    f"| {name} | {edges:.2g} | {edges / backward / 1e9:.1f} | {share:.0%} | {slower:.1f} |",
                    flush=True,
                )
        print(f"\nA NumPy edge list does {listed / 1e9:.2f} G a second. The sweep does {rate / listed:.0f} times that,")
        print(f"or {rate * unshared / listed:.0f} times, counting the edges that a list has and shared tails save.")
