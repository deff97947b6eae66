"""What every loss is told about its rows."""

from typing import NamedTuple

from ..memory.blocks import Matrix


class Outcomes(NamedTuple):
    """What is known of the samples besides `X`. Labels and weights are single rows."""

    labels: Matrix
    soft_targets: Matrix
    weights: Matrix
