"""The training loop, the learner, and what they report."""
