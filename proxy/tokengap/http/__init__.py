"""Heads, header rules and body framing. No I/O."""
