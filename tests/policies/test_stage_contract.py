"""What holds for every kind of stage. A new kind needs only a line in ARGUMENTS."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from rl_service.envs.spaces import CONTROLLER_ACTION, Spaces
from rl_service.errors import UsageError
from rl_service.networks.graph_ops import GraphOps
from rl_service.networks.ops import NUMPY
from rl_service.policies.base import StepContext
from rl_service.policies.stages.chain import STAGES, Chain, Turn
from rl_service.storage.state import digest, join, split
from support.chains import chain_of, untrained

ARGUMENTS = {
    "features": {},
    "guard": {"shown": [1]},
    "limits": {"limits": [{"name": "heat", "column": None, "max": 1.0, "share": 0.0}]},
    "scale": {},
    "correction": {"reach": 0.2},
    "increments": {},
    "trends": {},
    "history": {"length": 3},
    "familiarity": {},
    "tracking": {"pairs": [(0, None, 0.5)]},
    "normalizer": {},
}
RANGES = spaces.Box(np.array([-3.0, 280.0]), np.array([1.0, 320.0]), dtype=np.float64)
PLANTS = {
    "ranges": Spaces(spaces.Box(-9, 9, (3,)), RANGES),
    "choices": Spaces(spaces.Discrete(3, start=1), spaces.MultiDiscrete([2, 3], start=[0, 5])),
    "both": Spaces(
        spaces.Dict(a=spaces.Box(-9, 9, (2,), np.float64), b=spaces.Discrete(2)),
        spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(2, 7, (1,))),
    ),
}
ROWS, STEPS = 6, 5
WITH_A_CONTROLLER = ("correction", "familiarity")  # which needs a continuous action
CASES = [
    (stage.kind, plant)
    for stage in STAGES
    for plant in PLANTS
    if plant != "choices" or stage.kind not in WITH_A_CONTROLLER
]


@pytest.fixture(params=CASES, ids="-".join)
def chain(request):
    """The stage, with those that every policy has."""
    kind, plant = request.param
    wanted = "features", kind, "correction" if kind in WITH_A_CONTROLLER else "scale"
    kinds = [stage.kind for stage in STAGES if stage.kind in wanted]
    chain = Chain(PLANTS[plant], {each: ARGUMENTS[each] for each in kinds})
    draw = np.random.default_rng(0)
    chain.measure(draw.normal(1, 3, (9, len(chain.origins))).astype("f"), draw.normal(size=9))
    return chain


def script(chain, seed=0):
    """The values, and the network's code, at each step of several episodes."""
    draw, space, head = np.random.default_rng(seed), chain.spaces.observation, chain.actions
    for _ in range(STEPS):
        seen = draw.uniform(space.low, space.high, (ROWS, space.size))
        values = {name: draw.normal(size=(ROWS, n)) for name, n in chain.spaces.columns.items()}
        values["observation"] = np.where(space.is_choice, seen.round(), seen).astype(space.dtype)
        if chain.has_controller:
            values[CONTROLLER_ACTION] = advice(chain.spaces.action, draw)
        yield values, head.greedy(NUMPY, draw.normal(size=(ROWS, head.code_size)).astype("f"))


def advice(space, draw):
    """Far enough from the bounds that no correction is clipped."""
    action = space.low + (space.high - space.low) * draw.uniform(0.21, 0.79, (ROWS, space.size))
    return np.where(space.is_choice, action.round(), action)


def tolerance(chain, usual):
    """A correction's code is a logarithm, which magnifies the action's rounding."""
    return 1e-4 if chain.has_controller else usual


def step(chain, ops, values, code, state):
    turn = Turn(chain, ops, values, state)
    action = turn.action(chain.from_network(ops, code, turn.inputs, chain.statistics()))
    return chain.to_network(ops, turn.inputs, chain.statistics()), action, *turn.applied(action)


def play(chain, steps, state=None):
    results = []
    for values, code in steps:
        results.append(step(chain, NUMPY, values, code, state))
        state = results[-1][-1]
    return results


@pytest.mark.parametrize("wide", [np.float64, np.float32])
def test_a_traced_graph_agrees_with_numpy(chain, wide):
    ops, state = GraphOps(wide), np.zeros((ROWS, chain.state_size), np.float32)
    traced = tf.function(lambda *given: step(chain, ops, *given), autograph=False)
    for (values, code), expected in zip(script(chain), play(chain, script(chain)), strict=True):
        values |= {name: values[name].astype(wide) for name in chain.spaces.columns}
        *_, state = found = traced(values, code, state if chain.state_size else None)
        for ours, theirs in zip(found[: 3 + bool(chain.state_size)], expected, strict=False):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=tolerance(chain, 1e-5))


def test_undo_finds_the_code_of_an_action_and_sizes_are_as_declared(chain):
    space = chain.spaces.action
    for (_, code), result in zip(script(chain), play(chain, script(chain)), strict=True):
        inputs, action, undone, state = result
        assert (inputs.shape, inputs.dtype) == ((ROWS, chain.input_size), np.float32)
        assert ((space.low <= action) & (action <= space.high)).all()
        faded = chain.from_network(NUMPY, code, inputs, chain.statistics())
        is_free = (space.is_choice | ((space.low < action) & (action < space.high))).all(axis=1)
        np.testing.assert_allclose(undone[is_free], faded[is_free], atol=tolerance(chain, 1e-6))
        assert state.shape == (ROWS, chain.state_size) if chain.state_size else state is None


def test_no_bit_depends_on_the_other_rows_of_a_batch(chain):
    alone = [({n: x[2:3] for n, x in values.items()}, code[2:3]) for values, code in script(chain)]
    for one, many in zip(play(chain, alone), play(chain, script(chain)), strict=True):
        assert digest(one[:3]) == digest(tuple(part[2:3] for part in many[:3]))


def test_it_remembers_no_further_back_than_it_says(chain):
    steps = list(script(chain))[: chain.memory + 1]
    *shared, (last, _) = steps
    actions, states = [result[1] for result in play(chain, steps)], []
    for seed in (1, 2):
        state = play(chain, script(chain, seed))[-1][-1]
        for (values, _), action in zip(shared, actions, strict=False):
            state = Turn(chain, NUMPY, values, state).applied(action)[1]
        states.append((state, Turn(chain, NUMPY, last, state).inputs))
    assert digest(states[0]) == digest(states[1])


def test_it_is_rebuilt_from_what_is_stored(chain):
    parts = join(*split(chain.state_dict()))
    rebuilt = Chain(chain.spaces, parts["stages"])
    rebuilt.load_state_dict(parts)
    assert digest(play(rebuilt, script(chain))) == digest(play(chain, script(chain)))


def test_acting_changes_nothing_and_a_loaded_policy_follows_its_own_actions(chain):
    policy, memory = untrained(chain), {}
    for number, (values, _) in enumerate(script(chain)):
        info = {name: rows[0] for name, rows in values.items()}
        context = StepContext(0, 0, number, info["observation"], info, memory=memory)
        before, action = digest(memory), policy.actor.act(context)
        assert digest(memory) == before
        given = policy(chain.spaces.observation.unflatten(context.observation), info)
        np.testing.assert_array_equal(chain.spaces.action.flatten(given), action)
        policy.actor.follow(context, action)


def test_choices_are_one_hot_and_ranges_keep_their_units():
    turn = Turn(chain_of(PLANTS["both"]), NUMPY, {"observation": np.array([[0.5, -2, 1]])})
    assert turn.inputs.tolist() == [[0.5, -2, 0, 1]]
    assert turn.action(np.float32([[0.5, 0, 0, 1]])).tolist() == [[2, 5.75]]


def test_a_correction_needs_a_continuous_action():
    with pytest.raises(UsageError, match="all switches"):
        Chain(PLANTS["choices"], {"features": {}, "correction": ARGUMENTS["correction"]})


def test_a_stored_spec_cannot_name_code():
    with pytest.raises(UsageError, match="has a stage 'os:system'"):
        Chain(PLANTS["ranges"], {"os:system": {}})
