"""Move bytes between sockets, and stamp them. It reports facts and decides nothing."""
