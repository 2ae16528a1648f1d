"""Apart from the learner, so that catching this needs no TensorFlow."""

from rl_service.errors import RunError


class Diverged(RunError):
    """A loss or a weight is no longer finite, so the weights must not be saved."""
