"""What crosses to a worker and back: all of it unchanged, or an error."""

import io
import json
import socket
import struct
import time
import zlib

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from rl_service.envs.spaces import FlatSpace, Spaces
from rl_service.simulator import codec, framing
from rl_service.simulator.checks import checked_flat
from rl_service.simulator.descriptions import describe_space
from rl_service.simulator.layout import Layout

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)

DTYPES = st.one_of(
    arrays.boolean_dtypes(),
    arrays.integer_dtypes(),
    arrays.unsigned_integer_dtypes(),
    arrays.floating_dtypes(),
)
SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, max_side=3)
KEYS = st.text(max_size=4) | st.integers() | st.tuples(st.integers(), st.text(max_size=2))
VALUES = st.recursive(
    st.one_of(
        st.none(),
        st.booleans(),
        st.integers(),
        st.integers(-(2**130), 2**130),
        st.floats(),
        st.text(st.characters(exclude_categories=())),
        st.binary(),
        DTYPES.flatmap(arrays.from_dtype),
        arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=3)).map(
            np.transpose
        ),
    ),
    lambda parts: st.lists(parts) | st.lists(parts).map(tuple) | st.dictionaries(KEYS, parts),
    max_leaves=8,
)
SPACES = st.recursive(
    st.one_of(
        st.builds(
            spaces.Box, st.just(0), st.just(99), SHAPES, st.sampled_from(["f2", "f4", "f8", "u1"])
        ),
        st.builds(spaces.Box, st.just(-np.inf), st.just(np.inf), SHAPES),
        st.builds(spaces.Discrete, st.integers(1, 9), start=st.integers(-5, 5)),
        st.builds(spaces.MultiDiscrete, st.lists(st.integers(1, 9), min_size=1, max_size=3)),
        st.builds(spaces.MultiBinary, st.integers(1, 4)),
    ),
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.text(max_size=4), parts, min_size=1, max_size=3).map(spaces.Dict)
    ),
    max_leaves=6,
)


def read(data):
    return framing.read_frame(io.BytesIO(data).read)


def exactly(value):
    """Equal only for the same types, order and bits."""
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype.str, value.shape, value.tobytes()
    if isinstance(value, list | tuple | dict):
        parts = value.items() if isinstance(value, dict) else value
        return type(value), [exactly(part) for part in parts]
    return type(value), struct.pack("d", value) if isinstance(value, float) else value


@seeded
@given(VALUES)
def test_any_value_arrives_with_its_types_and_bits(value):
    assert exactly(read(framing.frame(value))) == exactly(value)


@seeded
@given(SPACES, st.integers(0, 99))
def test_any_nesting_of_spaces_goes_through_unchanged(space, seed):
    space.seed(seed)
    value, far = space.sample(), Layout(describe_space(space))
    flat = checked_flat(far, value, "observation")
    description, arrived = read(framing.frame((far.description, flat)))
    stored = {"observation": description, "action": describe_space(spaces.Discrete(2))}
    near = Spaces.from_description(json.loads(json.dumps(stored))).observation
    assert near.space == space
    for leaf in FlatSpace(space).leaves:
        assert exactly(leaf.pick(near.unflatten(arrived))) == exactly(np.asarray(leaf.pick(value)))


@seeded
@given(VALUES, st.data())
def test_a_cut_or_garbled_frame_is_an_error(value, data):
    whole = framing.frame(value)
    with pytest.raises(EOFError):
        read(whole[: data.draw(st.integers(0, len(whole) - 1))])
    garbled = bytearray(whole)
    garbled[data.draw(st.integers(0, len(whole) - 1))] ^= data.draw(st.integers(1, 255))
    with pytest.raises(framing.Garbled):  # not EOFError: on a socket that would be a wait
        read(bytes(garbled))


@seeded
@given(VALUES, st.data())
def test_bytes_that_are_no_value_raise_nothing_but_value_error(value, data):
    whole = codec.encode(value)
    at = data.draw(st.integers(0, len(whole) - 1))
    with pytest.raises(ValueError):
        codec.decode(whole[:at])
    try:
        other = codec.decode(whole[:at] + data.draw(st.binary(max_size=6)) + whole[at + 1 :])
    except ValueError:
        return
    codec.encode(other)  # so it is a plain value too


@pytest.mark.parametrize("value", [{1}, np.array(["a"]), np.array([None]), 1j, [object()]])
def test_nothing_else_can_be_sent(value):
    with pytest.raises(TypeError):
        framing.frame(value)


def test_an_array_of_objects_cannot_be_received():
    with pytest.raises(ValueError, match="not numeric"):
        codec.decode(codec.encode(np.zeros(1)).replace(b"<f8", b"|O8"))


def test_another_version_is_named():
    whole = framing.frame(None)
    fields = whole[:3] + bytes([framing.VERSION + 1]) + whole[4:16]
    with pytest.raises(framing.Garbled, match=f"version {framing.VERSION + 1}"):
        read(fields + struct.pack("<I", zlib.crc32(fields)) + whole[20:])


def test_half_a_message_does_not_outlast_the_deadline():
    near, far = socket.socketpair()
    with near, far:
        far.sendall(framing.frame(np.zeros(100))[:-1])
        with pytest.raises(TimeoutError):
            framing.Channel(near).receive(time.monotonic())
