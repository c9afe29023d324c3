"""This module codes text as floats, so that comparing it needs no second kind of array."""

import hashlib
import math

TEXT_RANGE = 2.0**1000


def text_code(value: str) -> float:
    """Return a float that stands for this text, far above any number in a model. Digits stand for their number."""
    if value.isdecimal():
        return float(value)
    digest = int.from_bytes(hashlib.blake2b(value.encode(), digest_size=8).digest()) >> 12
    return TEXT_RANGE * (1 + math.ldexp(digest, -52))
