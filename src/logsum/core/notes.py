"""Notes tell the user of something that may be a mistake, and may as well be meant."""

import logging


def note(message: str) -> None:
    """Send a message to the logger "logsum", which prints it on standard error by default."""
    logging.getLogger("logsum").warning("Note: %s", message)
