"""Summarise request logs. The records become one document, which is shown as text, JSON or HTML."""
