# The frugal agent on the example building. Its baseline is building_schedule.yaml.
agent: frugal
env: rl_service/Building-v0
gamma: 0.95  # what matters here happens within a few hours
