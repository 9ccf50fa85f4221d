"""One request's life: connecting, heads, timeouts and errors."""
