"""A run on a live plant, for a program that owns the loop.

The caller's thread decides and writes to the journal. Another takes the run through that journal,
just as a recovery would.
"""
