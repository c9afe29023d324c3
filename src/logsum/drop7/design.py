"""This module defines the study's games, and the prunings that it tries."""

from dataclasses import dataclass

from logsum.core.checks import whole_number
from logsum.drop7.priors import Recipe
from logsum.drop7.seeded import MOST_MOVES

PANEL_SEED, WHOLE_SEED = 0xA5200000, 0xA5277000


@dataclass(frozen=True)
class Size:
    """This says how much work the study does. The defaults are the full size.

    Parameters
    ----------
    training, held_out, fresh, whole : int
        The number of games in each set.
    most_moves : int
        The longest game, in any set but the whole games.
    choose_every : int
        One in this many training roots chooses the pruning.
    time_every, deep_every : int
        One in this many roots is timed, and one in this many is searched to depth 5.
    strata : int
        The number of draws after each move.

    Examples
    --------
    >>> from logsum import drop7
    >>> drop7.Size(training=8).held_out
    16
    """

    training: int = 32
    held_out: int = 16
    fresh: int = 16
    whole: int = 256
    most_moves: int = MOST_MOVES
    choose_every: int = 3
    time_every: int = 8
    deep_every: int = 16
    strata: int = 7

    def __post_init__(self) -> None:
        for name, count in vars(self).items():
            whole_number(name, count, 2 if name == "training" else 1)


FULL, QUICK = Size(), Size(4, 2, 2, 4, 16, 4, 4, 16)

PUBLISHED = [
    Recipe(prior, widths)
    for prior in ("centre", "linear", "six-feature", "d1")
    for widths in ((2, 2), (3, 2), (3, 3), (4, 4))
]
PUBLISHED_DEEP = [Recipe(prior, widths) for prior in ("d1", "linear") for widths in ((2, 2, 2), (3, 3, 2), (3, 3, 3))]

# The first four add one idea at a time to d1 3,3. A gap is in points for d1 and d2, and in log-odds for ranking.
CANDIDATES = [
    Recipe("d1", (3, 3)),
    Recipe("d2,d1", (3, 3)),
    Recipe("d2,ranking", (3, 3)),
    Recipe("d2,d1", (5, 4), (3000, 2500)),
    *(
        Recipe("d2,ranking", (width, last_width), (gap, last_gap))
        for width, gap in ((4, 3000), (5, 2500), (5, 4000))
        for last_width, last_gap in ((4, 1.75), (4, 2.25), (5, 2.5))
    ),
]
MOST_TRAINING_WORK = 0.335  # short of the claim's 0.35, for other games will differ

# Widest first: the first whose work on training roots is within the limit is the one judged.
DEEP_CANDIDATES = [
    Recipe("d2,d2,ranking", (4, 3, 3), (2500, 2000, 1.5)),
    Recipe("d2,d2,ranking", (3, 3, 3), (2000, 1500, 1.25)),
    Recipe("d2,d2,ranking", (3, 2, 3), (1500, 1500, 1.25)),
    Recipe("d2,d2,ranking", (3, 2, 2), (1500, 1000, 1)),
    Recipe("d2,d2,ranking", (2, 2, 2), (1500, 1000, 1)),
    Recipe("d2,d2,ranking", (2, 1, 2), (1500, 1000, 1)),
]
MOST_DEEP_TRAINING_WORK = 1.9
