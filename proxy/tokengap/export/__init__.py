"""What leaves the proxy for other systems: metrics, the log, spans, rules and the dashboard."""
