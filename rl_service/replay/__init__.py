"""Replay as an append-only log on disk, and the tables that are filled from it."""
