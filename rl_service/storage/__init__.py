"""Durable files: atomic commits, checksums and the run folder. Imports no TensorFlow."""
