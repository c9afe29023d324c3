"""These are the study's steps. Only `choose` and the fits look at the training games, and they look at no others."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from logsum.drop7 import design
from logsum.drop7.features import FEATURES, SIX, feature_table, linear_prior
from logsum.drop7.game import CENTRE_ORDER
from logsum.drop7.panel import Results, Roots, Store
from logsum.drop7.priors import PRIORS, Recipe
from logsum.drop7.seeded import MOST_MOVES
from logsum.run.progress import describe
from logsum.search import bootstrap, fit_ranking, fit_ridge, judge_ranking, judge_search, regrets

FULL_WIDTH = "full width"
_CLIP = -50_000


def _flat(figures: pd.DataFrame) -> dict[str, float]:
    """Put each figure and its bounds in one row."""
    ends = {"value": "", "lower": "_lower", "upper": "_upper"}
    return {f"{name}{end}": row[column] for name, row in figures.iterrows() for column, end in ends.items()}


def _judged(roots: Roots, truth: Results, found: Mapping[str, Results]) -> pd.DataFrame:
    return pd.DataFrame(
        {"search": name}
        | _flat(judge_search(truth.values, each.action, roots.seeds, each.work, roots.full.work))
        | {"prior_share": each.prior_work.sum() / each.work.sum(), "above_full": (each.values > truth.values).sum()}
        for name, each in found.items()
    )


class Experiment:
    def __init__(self, store: Store, size: design.Size) -> None:
        self.store, self.size = store, size
        self.games: dict[str, list[dict[str, Any]]] = {}
        self.training = roots = self.play("training", size.training, [])
        features, values = feature_table(roots.states, 4, size.strata), roots.full.values
        self.fits = {
            "linear": fit_ridge(features, values, roots.seeds),
            "linear, raw": fit_ridge(features, values, roots.seeds, centred=False),
            "linear, clipped": fit_ridge(features, np.maximum(values, _CLIP), roots.seeds),
            "ranking, of depth 4": fit_ranking(features, values),
            # This one serves where two plies are left, so it is fitted to the values there.
            "ranking": fit_ranking(feature_table(roots.states, 2, size.strata), store.previews(roots, 2, 2)),
        }
        # Rounded, so that another machine's last bits do not change a stored search.
        self.weights = {
            name: [float(f"{w:.6g}") for w in self.fits[name].weights[:26]] for name in ("linear", "ranking")
        }
        self.priors = PRIORS | {name: linear_prior(weights + [0.0] * 6) for name, weights in self.weights.items()}

    def play(self, name: str, count: int, beside: Sequence[Recipe]) -> Roots:
        """Play a set of games, whose seeds follow those of the last."""
        first = design.PANEL_SEED + sum(map(len, self.games.values()))
        describe(f"{name} games")
        others = [recipe.pruning(self.priors) for recipe in beside]
        self.games[name] = self.store.games(range(first, first + count), self.size.most_moves, beside=others)
        return Roots.of(self.games[name])

    def _search(
        self, roots: Roots, depth: int, recipes: Sequence[Recipe | None], timed: bool = False
    ) -> dict[str, Results]:
        prunings = {str(each or FULL_WIDTH): each.pruning(self.priors) if each else None for each in recipes}
        return self.store.searches(roots, depth, prunings, timed)

    def pruned(self, roots: Roots, recipes: Sequence[Recipe]) -> pd.DataFrame:
        describe("pruned searches")
        return _judged(roots, roots.full, self._search(roots, 4, recipes))

    def choose(self) -> tuple[pd.DataFrame, Recipe, Recipe]:
        """Return the candidates' figures, the best within the limit of work, and a pruning for depth 5."""
        table = self.pruned(self.training[:: self.size.choose_every], design.CANDIDATES)
        cheap = table[table["work_ratio"] <= max(design.MOST_TRAINING_WORK, table["work_ratio"].min())]
        roots = self.training[:: 3 * self.size.deep_every]
        describe("widths for depth 5")
        works = self._search(roots, 5, design.DEEP_CANDIDATES)
        limit = design.MOST_DEEP_TRAINING_WORK * roots.full.work.sum()
        fitting = [recipe for recipe in design.DEEP_CANDIDATES if works[str(recipe)].work.sum() <= limit]
        return table, design.CANDIDATES[cheap["agreement"].idxmax()], (fitting or design.DEEP_CANDIDATES[-1:])[0]

    def confirm(self, roots: Roots, recipe: Recipe) -> pd.DataFrame:
        """Judge one pruning, and time it. It and the full search take turns, sharing nothing."""
        table, timed = self.pruned(roots, [recipe]), roots[:: self.size.time_every]
        describe("timing")
        full, pruned = self._search(timed, 4, [None, recipe], timed=True).values()
        ratio = bootstrap(pruned.seconds, timed.seeds, full.seconds)
        return table.assign(
            time_ratio=ratio.value, time_ratio_lower=ratio.lower, time_ratio_upper=ratio.upper,
            full_seconds=full.seconds.mean(),
        )  # fmt: skip

    def rankers(self, roots: Roots) -> pd.DataFrame:
        describe("rankers")
        features, six = feature_table(roots.states, 4, self.size.strata), [FEATURES.index(name) for name in SIX]
        scores = {
            "centre": np.zeros_like(roots.full.values),
            "six-feature": (features[..., six] * list(SIX.values())).sum(axis=-1),
            **{name: fit.scores(features) for name, fit in self.fits.items()},
            "d1": self.store.previews(roots, 4, 1),
            "d2": self.store.previews(roots, 4, 2),
            **{f"search to depth {d}": self._search(roots, d, [None])[FULL_WIDTH].values for d in (1, 2, 3)},
        }
        return pd.DataFrame(
            {"ranker": name} | _flat(judge_ranking(roots.full.values, each, roots.seeds, order=CENTRE_ORDER))
            for name, each in scores.items()
        )

    def deep(self, roots: Roots, recipes: Sequence[Recipe]) -> pd.DataFrame:
        """Judge the full search to depth 4, and then each pruned one, against the full search to depth 5."""
        describe("depth 5")
        found = self._search(roots, 5, [None, *recipes])
        truth = found.pop(FULL_WIDTH)
        found = {"depth 4, full width": roots.full} | found
        shares = [regrets(truth.values, each.action)[1] for each in found.values()]
        gains = [bootstrap(shares[0] - share, roots.seeds) for share in shares]
        table = _judged(roots, truth, found)
        table.loc[0, "above_full"] = 0  # its values are of another depth
        return table.join(pd.DataFrame(map(vars, gains)).add_prefix("gain_").rename(columns={"gain_value": "gain"}))

    def whole_games(self, recipe: Recipe) -> pd.DataFrame:
        """Compare each player's scores with the full search's, on the same seeds. Depth 5 plays half as many."""
        rows, full = [], np.empty(0)
        players = [(4, None), (4, Recipe("d1", (3, 3))), (4, recipe), (5, Recipe("d1", (2, 2, 2)))]
        for depth, each in dict.fromkeys(players):
            describe(name := f"depth {depth}, {each or FULL_WIDTH}")
            seeds = range(
                design.WHOLE_SEED, design.WHOLE_SEED + (self.size.whole if depth == 4 else -(-self.size.whole // 2))
            )
            games = self.store.games(seeds, MOST_MOVES, depth, each.pruning(self.priors) if each else None)
            scores, work = np.array([game["score"] for game in games]), Roots.of(games).full.work
            full = full if each else scores
            gap = bootstrap(apart := scores - full[: len(games)], seeds)
            rows.append(
                (name, len(games), scores.mean(), len(work) / len(games), work.mean(), *vars(gap).values(),
                 (apart > 0).sum(), (apart < 0).sum())
            )  # fmt: skip
        names = "search games score moves work difference difference_lower difference_upper floor won lost"
        return pd.DataFrame(rows, columns=names.split())

    def panel(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "set": name, "games": len(games), "first_seed": f"{games[0]['seed']:#x}",
                "roots": sum(len(game["columns"]) for game in games),
                "mean_score": np.mean([game["score"] for game in games]),
                "cut_short": sum(game["censored"] for game in games),
            }
            for name, games in self.games.items()
        )  # fmt: skip
