"""Summarise request logs: bytes to lines, lines to records, records to figures, figures to text."""
