"""What the loop measures of its steppers."""

import math

SETTLING_WINDOW = 2  # iterations at least, over which the objective must have stopped falling
NOISE_WINDOW = 30  # iterations without any sign of progress, after which there will be none


class Trend:
    """How many passes ago some measure of the distance to the optimum last fell by a `factor`."""

    def __init__(self, factor: float) -> None:
        self.factor, self.mark, self.waited = factor, math.inf, 0.0

    def record(self, measure: float, passes: float) -> None:
        if measure < self.mark / self.factor:
            self.mark, self.waited = measure, 0.0
        else:
            self.waited += passes


class History:
    """The objective after each step, and the gain that was expected of that step."""

    def __init__(self, value: float) -> None:
        self.values, self.gains = [value], [value]

    def record(self, value: float, gain: float) -> None:
        self.values.append(value)
        self.gains.append(gain)

    def has_settled(self, small: float) -> bool:
        """Whether the latest tenth of the steps, a guide to what is left, gained little."""
        recent = self.values[-1 - max(SETTLING_WINDOW, len(self.values) // 10) :]
        return self.gains[-1] <= small and recent[0] - recent[-1] <= 2 * small

    def is_lost_in(self, noise: float) -> bool:
        if len(self.values) <= NOISE_WINDOW:
            return False
        flat = self.values[-NOISE_WINDOW] - self.values[-1] <= noise
        return flat and min(self.gains[-NOISE_WINDOW:]) >= min(self.gains[:-NOISE_WINDOW])
