"""Options, declared once for flags, YAML and the reference. Imports no TensorFlow."""
