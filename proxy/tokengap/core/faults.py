"""Tell of a fault of our own. An exception's text can quote a header or a prompt, so it is left out."""

import logging
import traceback
from os.path import basename

logger = logging.getLogger("tokengap")


def describe_fault(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    places = ", ".join(f"{basename(frame.filename)}:{frame.lineno}" for frame in frames)
    return f"an internal error, which is a bug in tokengap: {type(error).__name__} at {places}"


def log_fault(error: BaseException) -> None:
    logger.error("%s", describe_fault(error))
