# The heater behind opcua_mock_plant.py. With no simulator, it lists every reading, in order.
period: 5 s
readings:
  outlet: {unit: °C, valid: [0, 150], tracks: setpoint}
  setpoint: {unit: °C}
  flow: {unit: L/min, valid: [0, 12]}
  inlet: {unit: °C}
  last_power: {unit: "%"}
actions:
  power: {unit: "%", range: [0, 100], max_change: 40, fallback: 0}
limits:
  element: {max: 230, unit: °C}
