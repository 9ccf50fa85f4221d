"""From moments to gaps, causes and records. No I/O and no clock: every time is passed in, in seconds."""
