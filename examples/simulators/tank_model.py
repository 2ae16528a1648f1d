"""A hot water tank, to be built into the FMU that fmu_tank.py runs:

pythonfmu build --file tank_model.py --handle-state --serialize-state
"""

from pythonfmu import Fmi2Causality, Fmi2Slave, Real

CAPACITY, HEATER, LOSS = 800e3, 6e3, 4.0  # J/K, W, W/K
ROOM, MAINS, WATER = 18.0, 10.0, 4186.0  # C, C, J/(kg K)


class Tank(Fmi2Slave):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.heating, self.draw, self.temperature = 0.0, 0.0, 45.0  # share, kg/s, C
        self.register_variable(Real("heating", causality=Fmi2Causality.input))
        self.register_variable(Real("draw", causality=Fmi2Causality.input))
        self.register_variable(Real("temperature", causality=Fmi2Causality.output))

    def do_step(self, current_time, step_size):
        lost = LOSS * (self.temperature - ROOM) + WATER * self.draw * (self.temperature - MAINS)
        self.temperature += (HEATER * self.heating - lost) * step_size / CAPACITY
        return True
