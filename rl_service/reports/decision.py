"""A run's decision to keep its correction or to fall back, and its breaches, in words."""

from rl_service.reports.tables import counted, gain, number, share
from rl_service.storage.state import State

_REASONS = {
    "breaks_limits": "in the trial it broke a limit, and more often than the controller",
    "keeps_limits": "in the trial it kept the limits, which the controller did not",
    "loss": "the trial showed a loss",
    "failures": "in the trial it met more faults, or ended episodes earlier for no gain",
    "no_gain": "there is no evidence of a gain",
    "trial": "it gained in the trial",
    "estimate": "the agent expects a gain, and no trial has shown a loss",
    "untested": "but it is untested against the controller",
}


def decision_rows(decision: State) -> dict[str, str]:
    """By heading, for the summary of `train` and for `inspect`."""
    outcome = "dropped, so the policy is the controller" if decision["falls_back"] else "kept"
    joint = ", " if decision["reason"] == "untested" else ": "
    rows = {"Correction": outcome + joint + _REASONS[decision["reason"]]}
    if (trial := decision["trial"]) and trial["pairs"]:
        episodes = counted(trial["pairs"], "paired episode")
        if not trial["same_episodes"]:
            episodes = f"{counted(trial['pairs'], 'episode')} each, which began differently"
        if trial["extra_faults"] > 0:
            episodes += f"; and {counted(trial['extra_faults'], 'more fault')}"
        rows["Trial"] = (
            f"{gain(trial['gain'], trial['gain_share'])} an episode over the controller's "
            f"{number(trial['controller_return'])}, in {episodes}"
        )
    else:
        rows["Trial"] = "a fault in every pair of episodes" if trial else "none of these weights"
    if trial and trial.get("limits"):
        rows["Trial's limits"] = "; ".join(
            f"{name} broken on {share(each['policy'])} of steps, and by the controller on "
            f"{share(each['controller'])} ({share(each['allowed_share'])} allowed)"
            for name, each in trial["limits"].items()
        )
    if (estimate := decision["expected_gain"]) is not None:
        rows["Estimate"] = (
            f"{number(estimate, '+')} a step over the controller, by the agent's model"
        )
    return rows


def breach_rows(counts: State | None) -> dict[str, str]:
    """What exploring did to the plant file's limits, and how often the fallback acted."""
    if not (counts and counts["steps"]):
        return {}

    def of_all(steps: int) -> str:
        return f"{steps:,} of {counts['steps']:,} steps ({steps / counts['steps']:.2%})"

    broken = (f"{name} on {of_all(steps)}" for name, steps in counts["broken_steps"].items())
    rows = {"Limits broken": "in training, " + "; ".join(broken)} if counts["broken_steps"] else {}
    if counts["fallback_steps"]:
        rows["Fallback"] = (
            f"acted on {of_all(counts['fallback_steps'])}, which were not learned from"
        )
    return rows


def next_flags(decision: State) -> str:
    """Those with which `evaluate` scores the correction against the controller."""
    return " --strength=1" if decision["falls_back"] else ""
