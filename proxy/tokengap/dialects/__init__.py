"""From a response's bytes to its chunks, model and usage. No I/O and no clock."""
