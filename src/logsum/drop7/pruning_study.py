"""This module runs the published study of pruning, and then tries a better prior."""

import json
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from logsum.core.errors import InputError
from logsum.drop7 import design
from logsum.drop7.features import FEATURES
from logsum.drop7.panel import Store
from logsum.io.output import prepare_folder, write_files
from logsum.run.progress import showing_progress
from logsum.run.threads import using_threads

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1


@dataclass(frozen=True, eq=False)
class PruningStudy:
    """This holds the findings of `study`. It prints the verdict on each clause.

    Attributes
    ----------
    size : Size
        How much work was done.
    tables : dict of pandas.DataFrame
        All that study.json holds, by name.
    clauses : pandas.DataFrame
        Each claim, what was measured, and the verdict.
    """

    size: design.Size
    tables: "dict[str, pd.DataFrame]"
    shown_game: dict[str, Any]

    @property
    def clauses(self) -> "pd.DataFrame":
        return self.tables["clauses"]

    @property
    def caution(self) -> str:
        return "This is not the full size, so its verdicts only show the method." * (self.size != design.FULL)

    def __str__(self) -> str:
        lines = [f"({row.clause}) {row.verdict}: {row.needed}\n    {row.measured}" for row in self.clauses.itertuples()]
        return "\n".join([*lines, self.caution]).strip()

    def save(self, folder: Path) -> None:
        """Write study.json and report.html in `folder`."""
        from logsum.drop7.report import study_page

        tables = {
            name: json.loads(table.to_json(orient="records", double_precision=12))
            for name, table in self.tables.items()
        }
        document = {"format": FORMAT, "size": asdict(self.size), **tables}
        page = study_page(self.tables, self.size.strata, self.shown_game, self.caution)
        write_files(folder, {"study.json": document, "report.html": page})


def _run(store: Store, size: design.Size, whole_games: bool) -> PruningStudy:
    import pandas as pd

    from logsum.drop7 import clauses
    from logsum.drop7.experiment import Experiment

    experiment = Experiment(store, size)
    candidates, chosen, chosen_deep = experiment.choose()
    held_out = experiment.play("held-out", size.held_out, [*design.PUBLISHED, chosen])
    rankers, pruned = experiment.rankers(held_out), experiment.pruned(held_out, design.PUBLISHED)
    better = experiment.confirm(held_out, chosen)
    deep_roots = held_out[:: size.deep_every][: max(len(held_out.seeds) // size.deep_every, 1)]
    deep = experiment.deep(deep_roots, [*design.PUBLISHED_DEEP, chosen_deep])
    fresh = experiment.confirm(experiment.play("fresh", size.fresh, [chosen]), chosen)
    by_name = rankers.set_index("ranker")
    verdicts = [
        clauses.top_choice(by_name.loc["linear", "top1"], by_name.loc["d1", "top1"]),
        clauses.top_three(by_name.loc["linear", "recall@3"]),
        clauses.same_decisions(pruned),
        clauses.deeper(deep.iloc[1:-1], deep.iloc[0]),
        clauses.same_decisions(better, "c, better prior, held-out"),
        clauses.same_decisions(fresh, "c, better prior, fresh"),
        clauses.deeper(deep.iloc[-1:], deep.iloc[0], "d, better prior"),
    ]
    tables = {
        "clauses": pd.DataFrame(verdicts),
        "panel": experiment.panel(),
        "rankers": rankers,
        "pruned": pruned,
        "candidates": candidates,
        "better": pd.concat([better.assign(set="held-out"), fresh.assign(set="fresh")], ignore_index=True),
        "deep": deep.assign(roots=len(deep_roots.seeds)),
        "weights": pd.DataFrame({"feature": FEATURES[:26], **experiment.weights}),
    }
    if whole_games:
        tables["whole_games"] = experiment.whole_games(chosen)
    return PruningStudy(size, tables, experiment.games["held-out"][0])


def study(
    out: str | PathLike[str],
    *,
    quick: bool = False,
    whole_games: bool = False,
    size: design.Size | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> PruningStudy:
    """Run the study of pruning, or what is left of it, and write study.json and report.html.

    Parameters
    ----------
    out : path
        The folder for the results, and for the searches from which it resumes.
    quick : bool
        Whether to play only a few short games.
    whole_games : bool
        Whether to compare the scores of whole games too.
    size : Size, optional
        Any other amount of work. It overrides `quick`.
    threads : int, optional
        By default every core is used.
    progress : bool, optional
        Whether to show a progress bar. By default there is one on a terminal.

    Returns
    -------
    PruningStudy

    Examples
    --------
    >>> from logsum import drop7
    >>> size = drop7.Size(training=2, held_out=2, fresh=2, most_moves=4, strata=1)
    >>> drop7.study("study", size=size).clauses["clause"].tolist()[:4]
    ['a', 'b', 'c', 'd']
    """
    folder, size = Path(out), size or (design.QUICK if quick else design.FULL)
    if (folder / "replications.csv").exists():
        raise InputError(f"{folder} holds a study of the estimators, which this would replace. Choose another folder.")
    prepare_folder(folder, (), ())
    with using_threads(threads), showing_progress("study", progress):
        result = _run(Store(folder / "searches", size.strata), size, whole_games)
    result.save(folder)
    return result
