"""Mark the values that a model cannot take."""

import numpy as np
from pyspark.sql import Column
from pyspark.sql import functions as F

from graphpipe.limits import FLOAT32_MAX


def is_non_finite(value: Column) -> Column:
    return F.isnan(value) | (F.abs(value) == np.inf)


def is_unusable(value: Column) -> Column:
    """Also mark what a trainer would see as infinite."""
    return F.isnan(value) | (F.abs(value) > FLOAT32_MAX)
