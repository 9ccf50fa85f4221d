"""A stand-in LLM server, with faults on request."""
