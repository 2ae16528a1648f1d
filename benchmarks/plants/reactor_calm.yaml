# For pc_gym_reactor:make_limited: a rate limit, and no more error or much more travel than the PID's.
period: 26 s
readings:
  concentration: {unit: mol/L, tracks: setpoint}
  temperature: {unit: K, valid: [250, 500]}
  setpoint: {unit: mol/L}
actions:
  jacket: {unit: K, max_change: 2.5}
no_worse: {tracking_error: 0%, travel: 25%}
