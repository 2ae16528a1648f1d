"""SAC, DDPG and TD3 as TF-Agents agents whose randomness is derived from the train step."""
