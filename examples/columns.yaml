# The headers of the file that log_noisy_episodes.py writes.
episode: Day
obs: [Cos, Sin, Speed (rad/s)]
action: [Torque (Nm)]
reward: Score
terminated: null
truncated: null
