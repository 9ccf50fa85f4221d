"""A worker's measuring, done between reads: it feeds each response to `timing` and fills the next report."""
