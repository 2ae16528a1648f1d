"""The learner: samples, updates, and publishes weights for acting."""
