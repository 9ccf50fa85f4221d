"""Keep Python's full garbage collections, which stop every stream, to moments when they are short.

One takes time in proportion to the running requests: over 100 ms with thousands. A request's objects
are freed when it ends, without a collection, so there is little to find and no hurry.
"""

import gc

FEW_REQUESTS = 50
WHEN_SHORT_SECONDS = 60.0
AT_THE_LATEST_SECONDS = 3600.0


class Collector:
    def __init__(self, now: float) -> None:
        self._collected_at = now
        gc.collect()
        gc.freeze()  # modules and the like need never be looked at again
        young, middle, _ = gc.get_threshold()
        gc.set_threshold(young, middle, 2**30)

    def tick(self, now: float, requests: int) -> None:
        if now - self._collected_at > (
            WHEN_SHORT_SECONDS if requests < FEW_REQUESTS else AT_THE_LATEST_SECONDS
        ):
            self._collected_at = now
            gc.collect()
