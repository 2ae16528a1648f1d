"""Replay buffers to and from episode files, Parquet, CSV and Minari. Imports no TensorFlow."""
