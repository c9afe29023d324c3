"""This module defines the priors that can be asked for by name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from logsum.core.checks import whole_number
from logsum.core.errors import InputError, suggestion
from logsum.drop7.features import SIX, linear_prior, six_score
from logsum.search import Prior, Pruning
from logsum.search.expectimax import MOST_DEPTH

type PriorInput = str | Prior | Pruning | None

# As the full study fits them, and writes them to study.json. The last six features cannot affect a ranking.
_LINEAR = [
    137837.0, 378.155, -6488.38, -1347.99, -2718.09, -14309.7, 7438.25, 3999.34, -3834.74, -1230.21, -8994.55, -17894.7,
    -1394.88, 138.118, 2044.61, -11905.0, -250.772, 7194.23, -1.7023, -271986.0, -715.617, -995.125, -87.1152, -893.157,
    1819.63, 818.336,
]  # fmt: skip
_RANKING = [
    0.536083, -0.0464138, -1.45668, -0.995015, -0.719287, -0.306361, 1.57952, 0.799719, 1.18812, 1.38248, -0.182904,
    -0.282523, 0.0965337, -0.0585324, 0.0209057, -0.363498, 0.0206016, 0.0227003, 0.000661113, -122.739, 0.273862,
    0.0533485, 0.0682975, 0.169778, 0.551323, -0.0257658,
]  # fmt: skip
PRIORS = {
    "centre": Prior(),
    "six-feature": Prior(six_score, list(SIX.values())),
    "linear": linear_prior(_LINEAR + [0.0] * 6),
    "ranking": linear_prior(_RANKING + [0.0] * 6),
    "d1": Prior(plies=1),
    "d2": Prior(plies=2),
}
_SPELLINGS = {"center": "centre", "six": "six-feature", "linear-q": "linear"}


@dataclass(frozen=True)
class Recipe:
    """This describes a pruning in the words of the commands' options."""

    priors: str  # one name, or one for each ply with commas between
    widths: Sequence[int]
    gaps: Sequence[float] | None = None

    def __str__(self) -> str:
        gaps = f" gaps {','.join(f'{gap:g}' for gap in self.gaps)}" if self.gaps else ""
        return f"{self.priors} {','.join(map(str, self.widths))}{gaps}"

    def pruning(self, known: Mapping[str, Prior] = PRIORS) -> Pruning:
        names = [_SPELLINGS.get(name, name) for name in self.priors.split(",")]
        for name in names:
            if name not in known:
                raise InputError(f'there is no prior "{name}".{suggestion(name, known)}')
        return Pruning([known[name] for name in names] if names[1:] else known[names[0]], self.widths, self.gaps)


BEST = {  # by depth, as the full study chooses them
    4: Recipe("d2,ranking", (4, 5), (3000, 2.5)),
    5: Recipe("d2,d2,ranking", (3, 2, 3), (1500, 1500, 1.25)),
}


def named_pruning(
    depth: int, prior: PriorInput, widths: Sequence[int] | None, gaps: Sequence[float] | None
) -> Pruning | None:
    """Make a pruning from the commands' options.

    Widths or gaps alone mean d1, and a prior alone means widths of 3. One number serves for every ply.
    """
    plies = max(whole_number("depth", depth, 1, MOST_DEPTH) - 2, 0)
    if prior is None and widths is None and gaps is None:
        return None
    if prior == "best" or isinstance(prior, Pruning):
        if widths is not None or gaps is not None:
            raise InputError("this prior has its own widths and gaps, so leave those out.")
        if prior == "best" and depth not in BEST:
            raise InputError(f'the prior "best" is for depth {" or ".join(map(str, BEST))}, not {depth}.')
        pruning = prior if isinstance(prior, Pruning) else BEST[depth].pruning()
    else:
        widths = [3 if gaps is None else 7] if widths is None else widths
        widths = np.ravel(widths).tolist() * (plies if np.size(widths) == 1 else 1)
        if gaps is not None:
            gaps = np.ravel(gaps).tolist() * (plies if np.size(gaps) == 1 else 1)
        if prior is None or isinstance(prior, str):
            pruning = Recipe("d1" if prior is None else prior, widths, gaps).pruning()
        else:
            pruning = Pruning(prior, widths, gaps)
    pruning.layers(depth)
    return pruning
