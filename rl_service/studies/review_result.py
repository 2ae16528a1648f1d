"""The outcome of `evaluate --logs`, as Python values, as JSON and in words."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rl_service.evaluation.logs import departures as kinds
from rl_service.evaluation.logs.departures import Departure
from rl_service.evaluation.logs.survey import POLICY, RECORDED, Survey
from rl_service.evaluation.terms import Terms
from rl_service.policies.trained import TrainedPolicy
from rl_service.reports.tables import (
    CONCERN,
    FINE,
    Rows,
    aligned,
    counted,
    listed,
    number,
    share,
    with_unit,
)

FORMAT_VERSION = 1
UNFAMILIAR, SILENT = "unfamiliar", "no_proposals"
MOST_UNFAMILIAR = 0.1  # of the steps
_MOST_NAMED = 3
_LIMITS = (
    "No return is claimed: logs cannot show what other actions would have led to. Each proposal is "
    "for a step that the logged actions brought about, so small departures may add up on the plant."
)


class Check(NamedTuple):
    name: str
    is_fine: bool
    found: str
    expected: str
    complaint: str  # what the policy does, if it is not fine


@dataclasses.dataclass(frozen=True, kw_only=True)
class Review:
    """How a policy departs from logged actions. It has no return."""

    policy: TrainedPolicy = dataclasses.field(repr=False)
    logs: str
    steps: int
    terms: Terms = dataclasses.field(repr=False)
    survey: Survey = dataclasses.field(repr=False)
    training_steps: int  # those that the logs were compared with
    lost_training: bool  # a run that it began from is no longer there
    lacks_controller: bool

    @functools.cached_property
    def sides(self) -> dict[str, list[Departure]]:
        """The policy's proposals and any that were recorded, with the judged ones first."""
        found = {name: meter.finish() for name, meter in self.survey.meters.items()}
        return {name: each for name, each in found.items() if each or name == self.source}

    @property
    def source(self) -> str:
        """Which proposals are judged: the policy's, computed now, or the recorded ones."""
        return next(iter(self.survey.meters))

    @property
    def departures(self) -> list[Departure]:
        return self.sides[self.source]

    @property
    def action_distance(self) -> dict[str, dict[str, float]]:
        """By action: the `mean` and `max` of its distance from the logged one, in its units."""
        return _figures(self.departures)["action_distance"]

    @property
    def unfamiliar_share(self) -> float | None:
        """Of the steps with good readings. To a policy that has not been trained, all are."""
        if not self.survey.good_steps or (self.lost_training and not self.training_steps):
            return None
        return self.survey.unfamiliar_steps / self.survey.good_steps if self.training_steps else 1.0

    @property
    def concerns(self) -> list[dict[str, str | None]]:
        """Each has a `kind`, and the `action` that it is about, if any."""
        found: list[tuple[str, str | None]] = [(SILENT, None)] * (not self.departures)
        found += [(kind, x.action.name) for x in self.departures for kind in x.concerns]
        found += [(UNFAMILIAR, None)] * self._is_unfamiliar
        return [{"kind": kind, "action": action} for kind, action in found]

    @property
    def passed(self) -> bool:
        """Whether there is no concern. That is no proof that the policy is safe."""
        return not self.concerns

    @property
    def subject(self) -> str:
        return "the policy" if self.source == POLICY else "the policy, as recorded,"

    @functools.cached_property
    def checks(self) -> list[Check]:
        """Each names the action for which it is worst, or all for which it is a concern."""
        checks = []
        for alike in zip(*map(_checks, self.departures), strict=True):
            present = [each for each in alike if each]
            failed = [each for _, each in present if not each.is_fine]
            checks += failed or [check for _, check in sorted(present)[-1:]]
        if (found := self.unfamiliar_share) is not None:
            complaint = f"was not trained on conditions like {share(found)} of these steps"
            allowed = f"at most {MOST_UNFAMILIAR:.0%}"
            name, is_fine = "Steps unlike its training", not self._is_unfamiliar
            checks.append(Check(name, is_fine, share(found) + self._beyond, allowed, complaint))
        return checks

    @property
    def headline(self) -> str:
        if not self.departures:
            return "No step has a proposal, so nothing can be said of the policy."
        if self.passed:
            return (
                f"On these logs {self.subject} stays close to what was done: it neither saturates "
                "nor chatters more than the logged controller."
            )
        complaints = [check.complaint for check in self.checks if not check.is_fine]
        more = len(complaints) - 2 * _MOST_NAMED
        complaints[2 * _MOST_NAMED :] = [f"has {counted(more, 'more concern')}"] * (more > 0)
        return (
            f"Do not put this policy on the plant on the strength of these logs. In them, "
            f"{self.subject} {'; '.join(complaints)}."
        )

    @property
    def caveats(self) -> list[str]:
        without = self.steps - self.survey.meters[self.source].steps
        notes = {
            f"{counted(without, 'step')} had no proposal, as at a bad reading, and "
            "are in no distance.": without,
            "The logs have no controller_action, so the logged action is taken for the "
            "controller's.": self.lacks_controller,
            "The run fell back to its controller, and so acts as that does. To judge the "
            "correction, add --strength=1.": self.policy.fell_back and self.source == POLICY,
            "A run that this one began from (init_from) is gone, so what that was trained on is "
            "not known.": self.lost_training,
            "These weights have not been trained.": not (self.training_steps or self.lost_training),
            _LIMITS: True,
        }
        return [note for note, applies in notes.items() if applies]

    @property
    def setting(self) -> str:
        weights = f"{self.policy.path} at train step {self.policy.train_step:,}"
        if self.policy.strength not in (None, 1):
            weights += f", strength {self.policy.strength:g}"
        who = weights if self.source == POLICY else "The recorded proposals"
        return f"{who}, against the {counted(self.steps, 'logged step')} of {self.logs}"

    def check_rows(self) -> Rows:
        rows = [[x.name, FINE if x.is_fine else CONCERN, x.found, x.expected] for x in self.checks]
        return [["Check", "Result", "Found", "Expected"], *rows]

    def action_rows(self) -> Rows:
        rows = [["", "Mean distance", "Largest", "Mean offset", "Travel a step", "As logged"]]
        for side, found in self.sides.items():
            rows += [[SIDES[side]]] * (len(self.sides) > 1)
            for x in found:
                distances = number(x.mean), number(x.max), number(x.bias, "+")
                travel = number(x.proposed.travel), number(x.logged.travel)
                rows.append(["  " * (len(self.sides) > 1) + x.action.label, *distances, *travel])
        return rows

    def to_json(self) -> dict[str, Any]:
        others = {name: _figures(x) for name, x in self.sides.items() if name != self.source}
        return {
            "format_version": FORMAT_VERSION,
            "policy": str(self.policy.path),
            "train_step": self.policy.train_step,
            "strength": self.policy.strength,
            "logs": self.logs,
            "steps": self.steps,
            "proposals": self.source,
            "proposed_steps": self.survey.meters[self.source].steps,
            **_figures(self.departures),
            "other_proposals": others,
            "unfamiliar_share": self.unfamiliar_share,
            "beyond_training": self.beyond_training,
            "training_steps": self.training_steps,
            "concerns": self.concerns,
            "passed": self.passed,
            "headline": self.headline,
            "warnings": self.caveats,
        }

    @property
    def beyond_training(self) -> dict[str, float]:
        """By reading, the highest first: the share of steps well outside its range in training."""
        counts = zip(self.survey.steps_beyond.tolist(), self.terms.readings, strict=True)
        return {x.name: n / self.survey.good_steps for n, x in sorted(counts, reverse=True) if n}

    def __str__(self) -> str:
        tables = [aligned(self.action_rows()), aligned(self.check_rows(), is_prose=True)]
        return "\n\n".join([self.setting, *tables, "\n".join([*self.caveats, self.headline])])

    @property
    def _is_unfamiliar(self) -> bool:
        return (self.unfamiliar_share or 0) > MOST_UNFAMILIAR

    @property
    def _beyond(self) -> str:
        names = list(self.beyond_training)[:_MOST_NAMED]
        return f"; outside their range in training: {listed(names)}" if names else ""


SIDES = {POLICY: "The policy", RECORDED: "Recorded proposals"}


def _figures(found: Sequence[Departure]) -> dict[str, Any]:
    return {
        "action_distance": {x.action.name: {"mean": x.mean, "max": x.max} for x in found},
        "actions": {
            x.action.name: {"unit": x.action.unit, "bias": x.bias, "jump_share": x.jump_share}
            | {"proposed": vars(x.proposed), "logged": vars(x.logged)}
            for x in found
        },
    }


def _checks(x: Departure) -> Iterator[tuple[float, Check] | None]:
    """One of each kind, with how bad it is; None where it does not apply."""
    name, span, ours, theirs = (
        x.action.name,
        (x.action.high - x.action.low) or 1,
        x.proposed,
        x.logged,
    )

    def amount(value: float | None) -> str:
        return with_unit(number(value), x.action.unit)

    def check(kind: str, size: float | None, *words: str) -> tuple[float, Check] | None:
        return None if size is None else (size, Check(words[0], kind not in x.concerns, *words[1:]))

    yield check(
        kinds.FAR,
        x.mean / span,
        f"Distance of {name}",
        f"{amount(x.mean)} on average ({share(x.mean / span)} of its range)",
        f"at most {amount(x.near)}",
        f"sets {name} {amount(x.mean)} away from what was done, on average",
    )
    yield check(
        kinds.JUMPS,
        x.jump_share,
        f"Large departures of {name}",
        f"over {amount(kinds.JUMP * span)} on {share(x.jump_share)} of steps",
        f"on at most {kinds.MOST_JUMPS:.0%}",
        f"is up to {amount(x.max)} away from the logged {name}",
    )
    for kind, field, where in (
        (kinds.SATURATES, "saturated_share", "at an end of its range"),
        (kinds.RUSHES, "rate_limited_share", "at its rate limit"),
    ):
        found, logged = getattr(ours, field), getattr(theirs, field)
        yield check(
            kind,
            found,
            f"{name} {where}",
            f"on {share(found)} of steps",
            f"about as logged, {share(logged)}",
            f"holds {name} {where} on {share(found)} of steps (logged: {share(logged)})",
        )
    yield check(
        kinds.CHATTERS,
        None if ours.travel is None else (ours.travel - (theirs.travel or 0)) / span,
        f"Movement of {name}",
        f"{amount(ours.travel)} a step",
        f"about as logged, {amount(theirs.travel)}",
        f"chatters, moving {name} {amount(ours.travel)} a step (logged: {amount(theirs.travel)})",
    )
