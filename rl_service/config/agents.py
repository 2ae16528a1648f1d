"""The agents that there are, their options, and what their defaults may depend on."""

# ruff: noqa: RUF009 (each of those calls returns a dataclass field)

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rl_service.config.options import OnResume, option
from rl_service.config.schedule import Schedule

# By reference, since an agent imports TensorFlow and the options must not.
AGENTS = {
    "sac": "rl_service.agents.sac:SacAgent",
    "frugal": "rl_service.agents.frugal:FrugalAgent",
    "refine": "rl_service.agents.refine:RefineAgent",
    "imitate": "rl_service.agents.imitate:ImitateAgent",
    "ddpg": "rl_service.agents.ddpg:DdpgAgent",
    "td3": "rl_service.agents.td3:Td3Agent",
}

_networks = functools.partial(option, group="Networks", on_resume=OnResume.FIXED)
_learning = functools.partial(option, group="Learning", on_resume=OnResume.GUARDED)


@dataclass(frozen=True, kw_only=True)
class AgentOptions:
    """What the networks and stages are, and how they learn."""

    hidden_sizes: tuple[int, ...] = _networks(
        (256, 256), "Layer widths of the actor and critics.", minimum=1, maximum=32_768
    )
    critic_hidden_sizes: tuple[int, ...] | None = _networks(
        None, "Layer widths of the critics alone.", minimum=1, maximum=32_768
    )
    activation: str = _networks(
        "relu", "What follows each hidden layer.", choices=("relu", "elu", "silu", "tanh")
    )
    layer_norm: bool = _networks(
        False, "Normalise each hidden layer. For frugal, in place of its batch norms."
    )
    imagined_share: float = _networks(
        0.0,
        "frugal: the share of the critics' batch that takes new actions, through a learned model.",
        minimum=0,
        maximum=1,
    )
    history: int = _networks(
        1,
        "The policy sees this many of the newest observations, and the actions between them.",
        minimum=1,
        maximum=256,
    )
    increments: bool = _networks(
        False,
        "imitate: choose changes to the last action, from the readings' trends. It is the default "
        "for logs of a controller with a memory, such as a PID.",
    )
    normalize_observations: bool = _networks(
        False, "Standardise observations by their running mean and variance."
    )

    reach: float = _networks(
        0.5,
        "With a controller: how far a correction may go either way, as a share of each range.",
        above=0,
        maximum=1,
    )

    gamma: float = _learning(0.99, "The discount a simulator step.", minimum=0, maximum=1)
    horizon_ramp: int = _learning(
        0,
        "Train steps over which the critics' horizon grows from 50 simulator steps to gamma's.",
        minimum=0,
    )
    n_step: int = _learning(
        1, "Simulator steps in a return.", minimum=1, maximum=1000, on_resume=OnResume.FIXED
    )
    batch_size: int = _learning(256, "Transitions an update.", minimum=1, maximum=1_000_000)
    learning_rate: Schedule = _learning(
        Schedule.parse(1e-3), "Adam's step size, or a schedule.", minimum=0
    )
    actor_learning_rate: Schedule | None = _learning(
        None, "The actor's own step size, or a schedule.", minimum=0
    )
    max_gradient_norm: float | None = _learning(
        None, "Shorten each network's gradient to this length.", above=0
    )
    tau: float = _learning(0.005, "How far targets move an update.", above=0, maximum=1)
    reward_scale: float = _learning(
        1.0, "Multiplies rewards for learning, not for reporting. frugal finds its own.", above=0
    )
    clip_reward: float | None = _learning(
        None,
        "For learning, cut rewards off at plus and minus this, before any scaling. Unless given, "
        "only freaks are cut.",
        above=0,
    )
    initial_temperature: float = _learning(
        1.0, "SAC, frugal: the entropy weight before tuning.", above=0
    )
    target_entropy: float | None = _learning(
        None, "SAC, frugal: the entropy aimed at; it follows the actions if unset."
    )
    exploration_noise: Schedule = _learning(
        Schedule.parse(0.1),
        "DDPG, TD3: the noise's deviation on actions in [-1, 1], or a schedule.",
        minimum=0,
    )
    noise_type: str = _learning(
        "gaussian",
        "DDPG, TD3: independent noise, or Ornstein-Uhlenbeck.",
        choices=("gaussian", "ou"),
    )
    rnd_weight: Schedule = _learning(
        Schedule.parse(0),
        "Weight of the Random Network Distillation bonus, or a schedule.",
        minimum=0,
    )
    move_penalty: float = _learning(
        0.0,
        "refine: what moving an action by half its range costs, in deviations of the reward.",
        minimum=0,
    )
    bc_weight: Schedule = _learning(
        Schedule.parse(0),
        "Weight of the behaviour-cloning term, or a schedule. TD3+BC's alpha 2.5 is 0.4 here. "
        "Offline, the less the logs varied, the higher its default.",
        minimum=0,
    )


@dataclass(frozen=True)
class Task:
    """What can be seen of a run before it starts. The environment's name is not among it."""

    action_size: int
    episode_steps: int | None  # if the simulator declares a limit
    steps_an_iteration: int  # over all environments
    env_steps: int  # the budget, in both units
    train_steps: int
    num_envs: int = 1
    relabels_goals: bool = False
    # With networks from another run: the options that they rest on.
    inherited: Mapping[str, Any] = field(default_factory=dict)
    may_favour_recent: bool = False  # replay holds its own steps alone, and can draw by priority
    has_switches: bool = False
    # It collects steps, with no controller or plant file, and draws them by their age alone.
    is_plain: bool = False
    imagined_share: float | None = None  # if the user gave one

    def short_episodes(self) -> dict[str, int]:
        """An early blunder can trap the rest of a long episode, which is then learned."""
        whole = self.episode_steps or 0
        steps = max(whole // 5, 200)
        # A reward may come only late. So each environment keeps room for a whole episode in which
        # to meet it, and for another in which to learn from it.
        spare = min(2 * self.env_steps // 5, self.env_steps - 2 * whole * self.num_envs)
        count = min(max(spare, 0) // steps, 40) if whole >= 2 * steps else 0
        return {"short_episodes": count, "short_episode_steps": steps}
