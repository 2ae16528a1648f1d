"""In which simulator policies are scored, and what a fault means there."""

import contextlib
import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

from rl_service.config.private import require_filled_in, shareable
from rl_service.config.simulator import NO_SIMULATOR, GivenSimulator
from rl_service.envs.spec import EnvSpec
from rl_service.errors import RlServiceError, UsageError
from rl_service.policies.loading import PolicySource, choose_env
from rl_service.storage.run_folder import RunFolder
from rl_service.workers.worker import Placement, checked_placement

log = logging.getLogger(__name__)

_HELD_AS_CONTENT = ("controller", "plant")


@dataclasses.dataclass(frozen=True)
class EvalSettings:
    spec: EnvSpec
    placement: Placement
    max_faults: int  # for each policy
    fault_reward: float | None
    added_kwargs: Mapping[str, Any]  # those that were given, and so are not the run's
    given_files: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # likewise, as named

    @classmethod
    def choose(
        cls,
        source: PolicySource,
        given: GivenSimulator,
        num_envs: int,
        env_kwargs: dict[str, Any] | None = None,
    ) -> "EvalSettings":
        """What was given, over what the policy's run has for its own evaluations.

        A run's `fault_reward` is there to teach, and need not be what a fault costs, so it is not
        taken over. `env_kwargs` is for a program's own objects, which no option could hold.
        """
        where = Placement(num_envs, given.worker_type, given.ray_address, given.env_timeout)
        config = stored_config(source)
        options: dict[str, Any] = vars(given) | (
            {} if env_kwargs is None else {"env_kwargs": env_kwargs}
        )
        known = evaluation_spec(source, config)
        if not (spec := choose_env(known, **options)):
            raise UsageError(f"{source.name} does not name its environment. Add --env.")
        if spec.env == NO_SIMULATOR:
            raise UsageError(
                f"{source.name} has no simulator. Add --env to score it on one, or judge it on "
                "recorded steps with evaluate --logs."
            )
        require_filled_in(added := options["env_kwargs"] or {})
        if config.get("eval_env_kwargs") and known and spec.env == known.env:
            log.info("Using the run's eval_env_kwargs. Any --env_kwargs are laid over them.")
        faults = given.max_env_faults
        faults = config.get("max_env_faults", 0) if faults is None else faults
        if given.fault_reward is not None and not faults:
            raise UsageError("fault_reward is for faults that are survived. Add --max_env_faults.")
        named = {name: options[name] for name in _HELD_AS_CONTENT}
        return cls(spec, checked_placement(where), faults, given.fault_reward, added, named)

    def spec_for(self, source: PolicySource) -> EnvSpec:
        """Each run has its own controller beside it, unless one was given for all."""
        if source.controller and not self.given_files.get("controller"):
            return dataclasses.replace(self.spec, controller=source.controller)
        return self.spec

    def options(self) -> list[tuple[str, Any]]:
        """Those that it takes to meet the same episodes again, fit to be shown to anyone."""
        plain = EnvSpec("").options()
        options = self.spec.options() | {"env_kwargs": shareable(self.added_kwargs)}
        options |= {name: self.given_files.get(name) for name in _HELD_AS_CONTENT}
        chosen = [(key, value) for key, value in options.items() if value != plain[key]]
        faults = ("max_env_faults", self.max_faults or None), ("fault_reward", self.fault_reward)
        return [*chosen, *faults]


def stored_config(source: PolicySource) -> dict[str, Any]:
    """Empty for a policy that is no run's, or has outlived its folder."""
    if source.run:
        with contextlib.suppress(RlServiceError):
            return RunFolder(source.run.path).read_newest(lambda each: each.parts["config"])
    return {}


def evaluation_spec(source: PolicySource, config: Mapping[str, Any]) -> EnvSpec | None:
    if not source.run:
        return None
    trained = source.run.env
    return trained.with_options({"env_kwargs": config.get("eval_env_kwargs")})
