# SAC on the example building. Its baseline is building_schedule.yaml.
agent: sac
env: rl_service/Building-v0
hidden_sizes: [64, 64]
normalize_observations: true  # they are in kelvin, watts and shares
n_step: 5  # heat put in now pays off hours later
initial_temperature: 0.05  # a good and a poor action differ by about this much reward a step
learning_rate: linear:1e-3:1e-4:30000

# The building is cheap to step, and more episodes mean more kinds of weather.
num_envs: 4
updates_per_iteration: 1
warmup_steps: 10_000
train_steps: 30_000
replay_backend: tf_uniform
