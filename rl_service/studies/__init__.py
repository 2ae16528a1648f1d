"""Questions that take many runs: which is better, and which options are best."""
