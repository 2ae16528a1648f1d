"""`check-env`: finds out by trying what a simulator does, and how to train on it."""
