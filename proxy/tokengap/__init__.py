"""A pass-through proxy for LLM servers. It offers a command, not a Python API."""

__version__ = "0.3.0"
