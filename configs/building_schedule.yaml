# The best schedule for rl_service/Building-v0 that benchmarks/search_schedule.py found.
# An action is [supply water, supply air], in kelvin.
format_version: 1
default: [293, 291.5]
windows:
  - days: mon-fri
    from: 00:00
    to: 10:30
    action: [309, 291.5]
  - days: mon-fri
    from: 10:30
    to: 17:00
    action: [305, 291]
