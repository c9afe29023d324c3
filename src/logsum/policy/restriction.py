"""This module finds whether one model is another with restrictions on its parameters, and which those are.

The smaller model, with parameters theta, is nested in the larger, with phi, if there is a map phi(theta) at which both
have the same utilities and nest scales. Near the estimate, phi(theta) = null + mapping (theta - estimate), where `null`
is [phi] and `mapping` is [phi, theta].

Linear models are compared by the sketches of their features, so what holds only in the data counts too. Others are
compared by their formulas, at random values of all that these read. Each comparison, and each other kink or step, gets
random values of its own, so formulas agree only if they do so whatever the data.
"""

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from logsum.core.arrays import Floats
from logsum.core.formula.slopes import differentiate
from logsum.core.formula.tree import ONE, ZERO, Node, parameters_in, variables, walk
from logsum.core.identity import read_tree

Form = Mapping[str, Any]  # from `functional_form`

_EXACTLY = 1e-8  # of a column's size: what rounding leaves of a true relation
_ROWS = 512  # for each formula
_TESTS = ("<", "<=", ">", ">=", "==", "!=", "missing")
_KINKS = ("min", "max", "abs", "floor", "//", "%")


class Restriction(NamedTuple):
    """This holds the larger model's parameters that give the smaller one."""

    null: Floats
    mapping: Floats
    scale: Floats  # [phi] the size of each parameter's effect
    irregular: str = ""  # why the usual tests do not apply there

    def contrasts(self) -> Floats:
        """Return the [restriction, phi] combinations of phi - null that the smaller model holds at 0."""
        return np.linalg.svd(self.mapping * self.scale[:, None])[0][:, self.mapping.shape[1] :].T * self.scale


def by_sketches(small: pd.Series, large: pd.Series, inner: Floats, outer: Floats) -> Restriction | None:
    """Find the restriction between linear models, from their estimates and the sketches of their features."""
    wanted = np.column_stack([inner[:, :-1], inner[:, -1] - outer[: len(inner), -1]])
    sizes = np.linalg.norm(wanted, axis=0)
    sizes[-1] += np.linalg.norm(inner[:, -1])
    # A short sketch can always be fitted by enough columns. Then only parameters of the same name may stand in.
    usable = np.ones(len(large), bool) if len(large) + 8 <= len(inner) else large.index.isin(small.index)
    scale = np.where((norms := np.linalg.norm(outer[:, :-1], axis=0)) > 0, norms, 1.0)
    columns, mapping = outer[: len(inner), :-1] / scale, np.zeros((len(large), wanted.shape[1]))
    mapping[usable] = np.linalg.lstsq(columns[:, usable], wanted, rcond=1e-12)[0]
    if (np.linalg.norm(columns @ mapping - wanted, axis=0) > _EXACTLY * sizes).any():
        return None
    mapping /= scale[:, None]
    return Restriction(mapping @ np.append(small, 1), mapping[:, :-1], scale)


def by_formulas(small: pd.Series, large: pd.Series, inner: Form, outer: Form) -> Restriction | None:
    """Find the restriction between models of any form, from their estimates and formulas."""
    if any(outer["data"].get(name, own) != own for name, own in inner["data"].items()):
        return None
    if inner["latent"] and (inner["utilities"].keys() != outer["utilities"].keys()):  # their classes may differ
        return None
    pair = _FormulaPair(inner, outer, large)
    given = pd.Series(inner["fixed"], dtype=float).reindex(large.index)
    starts = (given.fillna(guess) for guess in (large, 0.0, 1.0))
    if (null := next((found for start in starts if (found := pair.match(small, start)) is not None), None)) is None:
        return None
    (target, below), (_, above), (_, usual) = pair.rows(0, small), pair.rows(1, null), pair.rows(1, large)
    kept = pair.possible & np.isfinite(target) & np.isfinite(below).all(axis=1)
    below, above, usual = below[kept], above[kept], usual[kept]
    lost = ~np.isfinite(above).all(axis=0) | (_typical(above) <= 1e-3 * _typical(usual))
    if lost.any():
        why = f"at the smaller model, {large.index[lost][0]} has no effect or no finite slope"
        return Restriction(null.to_numpy(), np.zeros((len(large), len(small))), np.ones(len(large)), why)
    weights = 1 / (1e-300 + np.abs(above / _typical(above)).max(axis=1, keepdims=True))
    scale = np.linalg.norm(above * weights, axis=0)
    mapping, _, rank, _ = np.linalg.lstsq(above * weights / scale, below * weights, rcond=_EXACTLY)
    mapping /= scale[:, None]
    # Matching at one point is not enough: the larger model must follow wherever the smaller one goes.
    move = 0.03 * np.random.default_rng(0).uniform(0.5, 1, len(small)) * small.abs().clip(lower=1e-3)
    if all(pair.match(small + side * move, null + side * mapping @ move.to_numpy()) is None for side in (1, -1)):
        return None
    why = "at the smaller model, the larger one's parameters are not identified" * int(rank < len(large))
    if unused := [name for name in outer["latent"] if not pair.reads(name, small)]:
        why = f"in the smaller model {unused[0]} has no effect, which is the edge of the larger one"
    return Restriction(null.to_numpy(), mapping, scale, why)


def _typical(slopes: Floats) -> Floats:
    """Return the median size of each column's entries, of those that are finite and not 0."""
    sizes = pd.DataFrame(np.abs(slopes))
    return sizes.where(np.isfinite(sizes) & (sizes > 0)).median().fillna(0.0).to_numpy()


class _FormulaPair:
    """This evaluates the smaller model's formulas (side 0) and the larger's (side 1) on the same random data."""

    def __init__(self, inner: Form, outer: Form, large: pd.Series) -> None:
        self.trees: list[list[Node]] = [[], []]
        for kind, absent in (("utilities", ZERO), ("scales", ONE)):
            for label in sorted({*inner[kind], *outer[kind]}):
                for trees, form in zip(self.trees, (inner, outer), strict=True):
                    trees.append(read_tree(form[kind][label]) if label in form[kind] else absent)
        self.parts = list({part for trees in self.trees for tree in trees for part in walk(tree)})
        self.data = self._random_data()
        # The real data has no row like those at which the larger model's estimate is undefined.
        self.possible = np.isfinite(np.column_stack(self.rows(1, large))).all(axis=1)

    def _random_data(self, redrawn: str = "") -> dict[Node, Floats]:
        """Draw values for the variables, and for the parts of formulas that count as data."""

        def stream(node: Node, *key: object) -> np.random.Generator:
            return np.random.default_rng([zlib.crc32(repr((node, key)).encode()), redrawn in variables(node)])

        def numbers(rng: np.random.Generator) -> Floats:
            """Half of the rows are positive and near 1. The others are of any size and sign, or 0."""
            wild = 10 ** rng.uniform(-2, 5, _ROWS) * rng.choice([1, -1, 0], _ROWS, p=[0.7, 0.1, 0.2])
            return np.where(np.arange(_ROWS) % 2, wild, rng.lognormal(size=_ROWS))

        # A kink that a parameter moves in one model may be fixed in the other, so such kinks are really computed.
        movable = {part.op for part in self.parts if part.op in _KINKS and parameters_in(part)}
        data = {}
        for part in self.parts:
            if part.op == "variable" or (part.op in _KINKS and part.op not in movable):
                data[part] = numbers(stream(part))
            elif part.op in _TESTS:
                data[part] = (stream(part).random(_ROWS) < 0.6) * 1.0
            elif part.op == "curve" and not parameters_in(part):
                knots, heights = part.value
                data[part] = np.array(heights) @ [stream(part.args[0], knots, knot).random(_ROWS) for knot in knots]
        return data

    def rows(self, side: int, values: pd.Series, data: dict[Node, Floats] | None = None) -> tuple[Floats, Floats]:
        """Return all of one side's values, [row], and their slopes, [row, parameter]."""
        found, slopes = np.empty((len(self.trees[side]), _ROWS)), np.zeros((len(self.trees[side]), _ROWS, len(values)))
        for index, tree in enumerate(self.trees[side]):
            found[index], own = differentiate(tree, lambda _: np.nan, values.to_dict(), data or self.data)
            for name, slope in own.items():
                slopes[index, :, values.index.get_loc(name)] = slope
        return found.ravel(), slopes.reshape(found.size, -1)

    def reads(self, variable: str, small: pd.Series) -> bool:
        """Tell whether a variable has any effect in the smaller model."""
        one, other = (self.rows(0, small, data)[0] for data in (self.data, self._random_data(variable)))
        return bool(
            (np.abs(np.nan_to_num(one) - np.nan_to_num(other)) > 0)[np.isfinite(one) & np.isfinite(other)].any()
        )

    def match(self, small: pd.Series, start: pd.Series) -> pd.Series | None:
        """Solve for the larger model's own parameters so that it equals the smaller. Shared names share values."""
        from scipy.optimize import least_squares

        own, found = ~start.index.isin(small.index), small.reindex(start.index).fillna(start)
        target, slopes = self.rows(0, small)
        with np.errstate(all="ignore"):
            sizes = 1 + np.abs(target) + np.abs(slopes) @ small.abs().to_numpy()
        kept = self.possible & (sizes < 1e100)
        if (kept.reshape(-1, _ROWS).sum(axis=1) < 16).any():
            return None
        tame = kept & (np.arange(len(kept)) % 2 == 0)

        def gaps(values: Floats, rows: Any) -> tuple[Floats, Floats]:
            found[own] = values
            reached, slopes = self.rows(1, found)
            gap = np.nan_to_num((reached[rows] - target[rows]) / sizes[rows], nan=1e6).clip(-1e6, 1e6)
            return gap, np.nan_to_num(slopes[rows][:, own] / sizes[rows, None]).clip(-1e30, 1e30)

        for rows in (tame, kept):
            if np.abs(gaps(found[own].to_numpy(), kept)[0]).max() > _EXACTLY:
                limits: dict[str, Any] = {"xtol": 1e-15, "ftol": 1e-10, "max_nfev": 40, "args": (rows,)}
                best = least_squares(
                    lambda *at: gaps(*at)[0], found[own].to_numpy(), lambda *at: gaps(*at)[1], method="lm", **limits
                ).x
                found[own] = np.where(np.abs(best) < 1e-11 * (1 + start[own].abs()), 0.0, best)
        return found if np.abs(gaps(found[own].to_numpy(), kept)[0]).max() <= _EXACTLY else None
