"""A network is data: a stored spec, and layers that run it in NumPy and in TensorFlow."""
