"""What the supervisor makes of the workers' reports: metrics, the log, spans, the API and the page."""
