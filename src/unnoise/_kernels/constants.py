"""Numbers on which the kernels and their callers agree. Importing them loads no compiler."""

CHAIN = 0  # a continuous-time block in which each state is the rate of the one before
ROTATION = 1  # one state that decays, or two that turn and decay
DAMPED = 2  # a level and its rate, which decays
DIFFUSE = 2.0**600  # stands for an infinite variance
INFINITE = 2.0**300  # a variance above this is diffuse
MAX_MAGNITUDE = 1e40  # readings and standard deviations beyond this would be mistaken for a diffuse state
Z95 = 1.959963984540054  # standard deviations that hold 95% of a normal law
