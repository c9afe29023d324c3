"""This module reads and writes clock times. They are minutes after midnight, and may pass 1440."""

import re

from logsum.core.errors import InputError

_CLOCK = re.compile(r"(\d{1,3})(?:[:h]([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?|(?=\s*[ap]))\s*(?:([ap])\.?\s?m\.?)?", re.I)


def parse_clock(text: str) -> float:
    """Read 7:30, 07:30:00, 7:30 AM or 25:10."""
    match = _CLOCK.fullmatch(text.strip())
    if not match or (match[4] and int(match[1]) > 12):
        raise InputError(f'"{text}" is not a clock time such as "07:30".')
    hours = int(match[1])
    if match[4]:
        hours = hours % 12 + 12 * (match[4].lower() == "p")
    return 60 * hours + int(match[2] or 0) + float(match[3] or 0) / 60


def format_clock(minutes: float) -> str:
    """Write HH:MM, with seconds only where there are some."""
    whole, seconds = divmod(round(minutes * 60), 60)
    return f"{whole // 60:02}:{whole % 60:02}" + (f":{seconds:02}" if seconds else "")
