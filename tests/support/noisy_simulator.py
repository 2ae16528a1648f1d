"""A simulator that prints in every way there is, and fails if any of them does."""

import ctypes
import os
import subprocess
import sys

import gymnasium

_C = ctypes.PyDLL(None)  # holds the GIL while it writes


class Noisy(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("Pendulum-v1", max_episode_steps=3))

    def step(self, action):
        for stream in (sys.stdout, sys.stderr):
            print("from Python", file=stream, flush=True)
        more_than_a_pipe_holds = b"from C\n" * 20_000
        for descriptor in (1, 2):
            if _C.write(descriptor, more_than_a_pipe_holds, len(more_than_a_pipe_holds)) < 0:
                os.abort()
        subprocess.run("echo from a program; echo from a program >&2", shell=True, check=True)
        _C.puts(b"from C's buffer")
        return super().step(action)
