"""Find the hop that buffers a stream, from the client's side.

`client` records responses and `rounds` decides which to ask for. The rest is given times and bytes.
"""
