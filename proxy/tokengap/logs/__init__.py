"""Read request logs: cut bytes into lines, take the lines out of their wrappers, and decode the records."""
