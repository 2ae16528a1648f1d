# The plant file of rl_service/Building-v0. It goes in --plant.
period: 5 min
readings:
  outdoor air (K): {unit: K, valid: [230, 330]}
  north zone air (K): {unit: K, valid: [260, 330]}
actions:
  supply water (K): {unit: K, max_change: 4}
  supply air (K): {unit: K, max_change: 1}
limits:
  discomfort_kelvin_hours: {max: 0.1, share: 1%}  # in one step: 1.2 K off, with the office full
no_worse:
  energy_kwh: 0%
  cost: 0%
