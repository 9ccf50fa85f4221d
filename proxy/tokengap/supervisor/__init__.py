"""The parent process of `tokengap serve`: its workers, its signals, and all that is slow."""
