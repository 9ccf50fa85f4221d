"""Summarise request logs: records to figures, figures to a document, and that to text, JSON or a page."""
