# Where opcua_live.py finds each value. Readings, actions and info have the plant file's names.

# Read. The PLC counts its samples, and that tag's timestamp is the plant's time.
sample: ns=2;s=Sample
enabled: ns=2;s=Enabled  # the operator's switch
readings:
  outlet: ns=2;s=Outlet
  setpoint: ns=2;s=Setpoint
  flow: ns=2;s=Flow
  inlet: ns=2;s=Inlet
  last_power: ns=2;s=Power
info:
  element: ns=2;s=Element
controller_action:
  power: ns=2;s=PidOutput
applied:  # read back from the actuator
  power: ns=2;s=Power

# Seconds after which a value is stale. Leave out a tag that is stamped only when it changes.
max_age:
  ns=2;s=Outlet: 7
  ns=2;s=Flow: 7
  ns=2;s=Element: 7

# Written. The PLC takes the request only if it is ready, and the heartbeat is this sample's number.
request:
  power: ns=2;s=Request
ready: ns=2;s=Ready
heartbeat: ns=2;s=Heartbeat
