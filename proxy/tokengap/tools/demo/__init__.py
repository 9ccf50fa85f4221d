"""`tokengap demo`: the real proxy, a simulated server, and faults whose cause is known."""
