"""`tokengap probe`: send the requests, and present what `diagnose.path` makes of them."""
