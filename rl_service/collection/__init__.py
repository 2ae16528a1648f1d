"""Stepping environments: in this process, in subprocesses or on Ray."""
