# A good schedule for rl_service/Building-v0 with --env_kwargs='{"on_off": true}'.
# setpoints are [supply water, supply air], in kelvin; switches are [heating, air handler].
format_version: 1
default: {setpoints: [293, 291], switches: [off, off]}
windows:
  - days: mon-fri
    from: 00:00
    to: 07:30
    action: {setpoints: [309, 291], switches: [on, off]}
  - days: mon-fri
    from: 07:30
    to: 12:30
    action: {setpoints: [309, 291], switches: [on, on]}
  - days: mon-fri
    from: 12:30
    to: 16:00
    action: {setpoints: [307, 291], switches: [on, on]}
  - days: mon-fri
    from: 16:00
    to: 20:00
    action: {setpoints: [293, 291], switches: [off, on]}
