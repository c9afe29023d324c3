"""This package plays Drop7 by expectimax, and studies how far a prior can prune that search. See docs/drop7.md."""

from logsum.drop7.design import Size
from logsum.drop7.features import (
    FEATURES,
    leaf_terms,
    leaf_value,
    linear_prior,
    q_features,
    six_feature_policy,
    six_features,
)
from logsum.drop7.game import CENTRE_ORDER, GAME
from logsum.drop7.leaf import TERMS
from logsum.drop7.player import Advice, Player, advise, play
from logsum.drop7.position import Outcome, Position
from logsum.drop7.priors import PRIORS
from logsum.drop7.pruning_study import PruningStudy, study
from logsum.drop7.seeded import Record, play_game, turns

__all__ = [
    "CENTRE_ORDER",
    "FEATURES",
    "GAME",
    "PRIORS",
    "TERMS",
    "Advice",
    "Outcome",
    "Player",
    "Position",
    "PruningStudy",
    "Record",
    "Size",
    "advise",
    "leaf_terms",
    "leaf_value",
    "linear_prior",
    "play",
    "play_game",
    "q_features",
    "six_feature_policy",
    "six_features",
    "study",
    "turns",
]  # fmt: skip
