"""Ask for a stream as an SDK would, and record its arrival: for `probe` and for the canary."""
