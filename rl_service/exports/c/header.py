"""policy.h: all that whoever calls the policy needs to know."""

from collections.abc import Iterator, Sequence
from typing import Any

from rl_service.envs.plant import Plant
from rl_service.envs.spaces import FlatSpace
from rl_service.exports.c import text
from rl_service.exports.c.source import STEP, further_columns
from rl_service.exports.ports import plant_figures
from rl_service.policies.trained import TrainedPolicy

_GUARDED = (
    "A reading is bad if it is not finite, is outside its valid range or is none of its choices. "
    "The fallback then acts: the controller's action if there is one and it is finite, or else "
    "each action's own fallback, or else its last value. Ranges and rates bind the fallback too."
)
_UNGUARDED = (
    "A reading is bad if it is not finite, or is none of its choices. This policy has no fallback, "
    "so nothing is commanded then."
)
_WITH_A_CONTROLLER = (
    "controller_action is what the controller would do now, laid out as action is; or a null "
    "pointer if that is not known. The policy corrects it, at a strength of {:g}."
)
_HEADER = """{about}

#ifndef POLICY_H
#define POLICY_H

#ifdef __cplusplus
extern "C" {{
#endif

/* Where each reading lies in `readings`. */
enum {{
{readings}
    POLICY_READINGS /* how many there are */
}};

/* Where each action lies in `action`. */
enum {{
{actions}
    POLICY_ACTIONS /* how many there are */
}};

{period}/* The most stack that a step takes, apart from the functions of <math.h>. */
#define POLICY_STACK_BYTES {stack_bytes}

/* What the policy remembers. Keep one for each plant that it runs. */
typedef struct {{
    float values[{state_size}];
}} policy_state;

/* Call it before the first step, and after a gap. No rate limit binds the step that follows. */
void policy_reset(policy_state *state);

{contract}
{step};

#ifdef __cplusplus
}}
#endif

#endif
"""


def write_header(policy: TrainedPolicy, stack_bytes: int) -> str:
    actor, spaces, names = policy.actor, policy.actor.spaces, policy.names
    named = Plant.bind(None, spaces, names.get("observation"), names.get("action"))
    figures = plant_figures(actor, policy.plant)
    further = [
        name + f"[{index}]" * (size > 1)
        for name, size in further_columns(spaces).items()
        for index in range(size)
    ]
    readings = [*_facts(spaces.observation, figures["observation"]), *[[]] * len(further)]
    actions = list(_facts(spaces.action, figures["action"], is_bounded=True))
    period = policy.plant and policy.plant.period
    about = _comment(
        f"The policy of train step {policy.train_step}, written by rl-service export-policy.",
        "It is C99, and needs <math.h> and IEEE 754 arithmetic. It allocates nothing, and keeps "
        "nothing but what is in a policy_state. To check your compiler and target:",
        "cc -std=c99 policy.c policy_test.c -lm -o policy_test && ./policy_test",
        "It is no safety system. The plant's own interlocks have to stay.",
    )
    contract = _comment(
        "Returns 0 if the policy acted, and 1 if the fallback did. Below 0, nothing is commanded, "
        "and action and state are untouched.",
        _GUARDED if actor.chain.guard else _UNGUARDED,
        "controller_action is not read, and may be a null pointer."
        if actor.strength is None
        else _WITH_A_CONTROLLER.format(actor.strength),
    )
    return _HEADER.format(
        about=about,
        readings=_constants("POLICY_READING", [*named.reading_names, *further], readings),
        actions=_constants("POLICY_ACTION", named.action_names, actions),
        period=f"/* From one step to the next. */\n#define POLICY_PERIOD_SECONDS {period!r}\n\n"
        * bool(period),
        stack_bytes=stack_bytes,
        state_size=max(actor.chain.state_size, 1),
        contract=contract,
        step=STEP,
    )


def _facts(
    space: FlatSpace, figures: dict[str, list[Any]], is_bounded: bool = False
) -> Iterator[list[str]]:
    """For each column, in words."""
    for column in range(space.size):
        given = {key: each[column] for key, each in figures.items() if each[column] is not None}
        facts = [f"in {text.quoted(given['units'])}"] if "units" in given else []
        if is_bounded or space.is_choice[column]:
            ends = zip(given.get("range", (None, None)), (space.low, space.high), strict=True)
            span = _span(*(own[column] if end is None else end for end, own in ends))
            facts.append(f"a whole number {span}" if space.is_choice[column] else span)
        if "valid" in given:
            facts.append(f"valid {_span(*given['valid'])}")
        if "max_change" in given:
            facts.append(f"changes by at most {_number(given['max_change'])} a step")
        if "fallback" in given:
            facts.append(f"fallback {_number(given['fallback'])}")
        yield facts


def _span(low: Any, high: Any) -> str:
    ends = (("from", low), ("up to" if low is None else "to", high))
    return " ".join(f"{word} {_number(end)}" for word, end in ends if end is not None)


def _number(value: Any) -> str:
    return str(value).removesuffix(".0")


def _constants(prefix: str, names: Sequence[str], facts: Sequence[list[str]]) -> str:
    constants = text.constant_names(prefix, names)
    width = max(map(len, constants)) + 1
    return "\n".join(
        f"{text.INDENT}{constant + ',':{width}} /* {'; '.join([text.quoted(name), *known])} */"
        for constant, name, known in zip(constants, names, facts, strict=True)
    )


def _comment(*paragraphs: str) -> str:
    lines = "\n\n".join(text.wrapped(each, 1, hanging=0) for each in paragraphs).split("\n")
    return "\n".join(["/*", *(f" * {line.strip()}".rstrip() for line in lines), " */"])
