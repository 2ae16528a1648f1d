"""One step of a finished policy, as `load_policy` and every export take it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rl_service.networks.heads import ActionHead
from rl_service.networks.ops import NUMPY, Array, Ops
from rl_service.policies.actor import Actor
from rl_service.policies.stages.base import Values
from rl_service.policies.stages.chain import Chain, CheckedTurn

USED_FALLBACK = "used_fallback"  # as an export's output


class Network(NamedTuple):
    """What lies within the stages, in the arrays of one kind of `Ops`."""

    outputs: Callable[[Array], Array]
    head: ActionHead
    statistics: Values  # of the measured stages
    explore: Callable[[Array], Array] | None = None  # from outputs to a code, if it is not greedy


def serve(
    chain: Chain, network: Network, ops: Ops, values: Values, state: Array = None
) -> tuple[Array, Array, Array]:
    """A `Command`'s two parts, and the next state. Where nothing is commanded, that stays."""
    turn = CheckedTurn(chain, ops, values, state)
    outputs = network.outputs(chain.to_network(ops, turn.inputs, network.statistics))
    if network.explore:
        code = network.explore(outputs)
    else:
        code = network.head.greedy(ops, outputs)
        code = chain.from_network(ops, code, turn.inputs, network.statistics)
    action, used_fallback = turn.command(code, outputs)
    if not chain.state_size:
        return action, used_fallback, None
    if state is not None:  # which the caller keeps, and may have damaged
        used_fallback = ops.choose(ops.within(state), used_fallback + 1) - 1
    after = turn.applied(ops.cast(action, chain.spaces.action.dtype))[1]
    return action, used_fallback, ops.choose(ops.minimum(used_fallback + 1, 1.0), after, state)


def serve_in_numpy(actor: Actor, values: Values, state: Array) -> tuple[Array, Array, Array]:
    network = Network(actor.network, actor.head, actor.chain.statistics())
    with np.errstate(all="ignore"):  # what overflows goes to the fallback
        action, used_fallback, state = serve(actor.chain, network, NUMPY, values, state)
        return action.astype(actor.spaces.action.dtype), used_fallback, state
