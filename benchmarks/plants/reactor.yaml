# The plant file of pc_gym_reactor:make_limited.
period: 26 s
readings:
  concentration: {unit: mol/L, tracks: setpoint}
  temperature: {unit: K, valid: [250, 500]}
  setpoint: {unit: mol/L}
actions:
  jacket: {unit: K}
limits:
  temperature: {max: 327}
