"""The simulator's side of the boundary: everything that touches the user's environment.

This folder also runs in the simulator's own Python, where nothing of ours is installed. So it keeps
to Python 3.8, the standard library and NumPy 1 or 2, and imports its own modules relatively. It
knows Gymnasium, Gym, TF-Agents and dm_env by their interfaces, whatever their versions.
"""
