"""The one reader of request logs: bytes to lines, lines out of their wrappers, and those to records."""
