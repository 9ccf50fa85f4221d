"""Decide when the event loop's thread must give way to the compiled core's. Times are passed in.

Two threads on one full core get half of it each. Streams that need more then come late, and late reads cost
far more to measure, so the core stays full. A lower priority for the loop ends that. But it also delays each
request's headers and first token beside another busy process, and cannot be raised again without privileges.
So it is lowered only once this worker has filled a core, much of it with streams.
"""

NICENESS = 5  # on a full core, streams then get three quarters of it
FULL_SHARE, STREAMS_SHARE = 0.85, 0.4
SECONDS = 1.0  # a shorter rush does not count


class LoopPriority:
    def __init__(self, now: float, process_seconds: float, core_seconds: float) -> None:
        self._before = now, process_seconds, core_seconds
        self._has_fallen = False

    def must_fall(self, now: float, process_seconds: float, core_seconds: float) -> bool:
        """Take the CPU time of the process and of the core's thread. It says yes at most once."""
        then, process_before, core_before = self._before
        if self._has_fallen or (seconds := now - then) < SECONDS:
            return False
        self._before = now, process_seconds, core_seconds
        is_full = process_seconds - process_before > FULL_SHARE * seconds
        self._has_fallen = is_full and core_seconds - core_before > STREAMS_SHARE * seconds
        return self._has_fallen
