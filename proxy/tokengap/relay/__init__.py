"""Sockets and HTTP: everything that stands between a client and the LLM server."""
