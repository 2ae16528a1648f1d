# The plant file of rl_service/Heater-v0. It goes in --plant, and serves with no simulator too.
period: 5 s
readings:
  outlet: {unit: °C, valid: [0, 250], tracks: setpoint}
  setpoint: {unit: °C}
  flow: {unit: L/min, valid: [0, 10]}
  inlet: {unit: °C, valid: [0, 30]}
  last_power: {unit: "%"}
actions:
  power: {unit: "%", range: [0, 100], fallback: 0}
limits:
  element: {max: 230, unit: °C}
