"""Judge a path from the client's side, for `probe` and for the canary.

A `Recording` becomes a `Run`, and the runs through one URL make a `Hop`. The sentences are in `words.py`.
"""
