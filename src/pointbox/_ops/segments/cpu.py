"""Reducing runs of rows on a CPU, where the counting sort of a scatter costs next to nothing."""

from functools import partial

from ..scatter.cpu import scatter_rows
from . import portable

reduce_runs = partial(portable.reduce_runs, scatter=scatter_rows)
