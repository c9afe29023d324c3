"""A result remembers a digest of its data and its model, so that a comparison can tell which tests are valid."""

import hashlib
import json
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from logsum.core.arrays import Array, Floats, cluster_sums
from logsum.core.formula.tree import ONE, OPERATIONS, ZERO, Node, Term, join, parameters_in, walk, whole
from logsum.core.parameters import Parameters
from logsum.core.streams import mix, open_stream, uniform

_BUCKETS = 2048
_LEAVES = ("number", "text", "variable", "parameter")


class Identity(NamedTuple):
    """This summarises the sample, the choice sets and the utilities of an estimate."""

    sample: str  # a digest of the observations as scored, and their weights
    choices: str  # a digest of all that decides what can be chosen
    independent: bool  # neither unequal weights nor clusters, so likelihood ratios have their usual distribution
    sketch: Any  # [row, free parameter, then the rest of the utility] random sums of the features
    form: dict[str, Any] | None = None  # from `functional_form`; results without it are of linear models


def functional_form(
    parameters: Parameters,
    utilities: Mapping[str, Sequence[Term]],
    scales: Mapping[str, Node],
    data: Mapping[str, str],
    latent: Collection[str] = (),
) -> dict[str, Any]:
    """Record a model's formulas as plain JSON, so that `compare` can tell whether one model restricts another.

    Parameters
    ----------
    parameters
        The model's parameters, fixed ones included.
    utilities
        Every formula that may read parameters, under a label that means the same in any model. A label that
        another model lacks counts as 0 there.
    scales
        The nest scales, likewise. A label that another model lacks counts as 1 there.
    data
        A `digest` of each variable of these formulas whose values come from a table.
    latent
        The variables that the likelihood averages over: classes and random terms.

    Returns
    -------
    dict
        The value of `Identity.form`.
    """
    scales = {label: node for label, node in scales.items() if node != ONE}
    features = [term.feature for terms in utilities.values() for term in terms]
    return {
        "linear": not (scales or latent or parameters_in(*features)),
        "utilities": {label: _text(join("+", list(map(whole, own)), ZERO)) for label, own in sorted(utilities.items())},
        "scales": {label: _text(node) for label, node in sorted(scales.items())},
        "data": dict(sorted(data.items())),
        "latent": sorted(latent),
        "fixed": {name: p.value for name, p in parameters.by_name.items() if p.fixed},
        "bounds": {
            p.name: [end if math.isfinite(end) else None for end in (p.lower, p.upper)]
            for p in parameters.free
            if math.isfinite(p.lower) or math.isfinite(p.upper)
        },
    }


def _text(node: Node) -> str:
    return json.dumps(node, separators=(",", ":"), default=np.ndarray.tolist)


def checked_form(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return a `functional_form` as read from a file. A damaged one raises KeyError, TypeError or ValueError."""
    for text in (*stored["utilities"].values(), *stored["scales"].values()):
        if any(part.op not in (*OPERATIONS, *_LEAVES, "curve") for part in walk(read_tree(text))):
            raise ValueError(text)
    bounds = {name: (lower, upper) for name, (lower, upper) in stored["bounds"].items()}
    parts = {"data": dict(stored["data"]), "fixed": dict(stored["fixed"]), "latent": list(stored["latent"])}
    return {**stored, **parts, "linear": bool(stored["linear"]), "bounds": bounds}


def read_tree(text: str) -> Node:
    """Read back one of the formulas that `functional_form` recorded."""

    def node(op: str, args: list[Any], value: Any) -> Node:
        return Node(op, tuple(node(*arg) for arg in args), tuple(map(tuple, value)) if op == "curve" else value)

    return node(*json.loads(text))


def digest(*parts: object) -> str:
    """Hash arrays and plain values. Numbers hash alike whatever their type, and so do all NaNs."""
    found = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype.kind in "biuf":
            values = np.asarray(part, "<f8") + 0.0
            found.update(np.ascontiguousarray(np.where(np.isnan(values), np.nan, values)).data)
        else:
            found.update(repr(part.tolist() if isinstance(part, np.ndarray) else part).encode())
    return found.hexdigest()[:32]


def sketch(keys: Array, features: Floats) -> Floats:
    """Take random sums of rows, which keep every linear relation between the columns.

    A row's part in each sum depends on its key alone, so sketches of the same rows can be compared, as far down
    as the shorter one goes.
    """
    bits = mix(open_stream(keys, np.uint64(0)))
    signed = features * (uniform(bits, 0) - 0.5)[:, None]
    sums = cluster_sums(signed, (bits % np.uint64(_BUCKETS)).astype(np.intp))
    cells = np.arange(2 * features.shape[1] + 32, dtype=np.uint64)[:, None] << np.uint64(32)
    return (uniform(mix(cells + np.arange(len(sums), dtype=np.uint64)), 0) - 0.5) @ sums
