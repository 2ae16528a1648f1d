"""Losses, one file an algorithm. All are TF-Agents agents on the one train step."""
