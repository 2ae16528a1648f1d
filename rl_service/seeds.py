"""Every random draw takes its seed from here, so there is no generator state to save."""

import xxhash


def derive_seed(seed: int, purpose: str, counter: int = 0) -> int:
    """A 63-bit seed that depends on nothing but the arguments.

    Stored runs depend on this function: changing it changes how they continue.
    """
    return xxhash.xxh3_64_intdigest(f"{seed}/{purpose}/{counter}".encode()) >> 1


def episode_seed(seed: int, purpose: str, episode: int) -> int:
    """The seed for one `reset`: 31 bits, which is all that many simulators accept."""
    return derive_seed(seed, purpose, episode) >> 32
