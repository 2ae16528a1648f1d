"""Experience as plain data, and its file formats. Imports no TensorFlow."""
