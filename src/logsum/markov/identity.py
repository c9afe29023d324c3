"""The identity of a table model's sample. It does not depend on the order of any table's rows."""

import numpy as np
import pandas as pd

from logsum.core.identity import Identity, digest, sketch
from logsum.core.streams import mix, open_stream
from logsum.io.ids import stream_keys
from logsum.markov.process import Process


def identify(process: Process, observations: pd.DataFrame) -> Identity:
    states = mix(stream_keys(process.state_ids))
    choices = open_stream(stream_keys(process.action_ids)[process.action], states[process.state])
    moves = process.moves.tocoo()
    chances = open_stream(choices[moves.row], states[moves.col]) ^ moves.data.astype(np.float32).view(np.uint32)
    rows = np.zeros(len(observations), np.uint64)
    for _, column in observations.items():
        codes, distinct = pd.factorize(column)
        rows = open_stream(
            rows, np.append(stream_keys(np.array([str(v) for v in distinct], object)), np.uint64(0))[codes]
        )
    return Identity(
        sample=digest(int(rows.sum())),
        choices=digest(int(mix(chances).sum())),
        independent=True,
        sketch=sketch(choices, np.column_stack([process.features, process.offset])),
    )
