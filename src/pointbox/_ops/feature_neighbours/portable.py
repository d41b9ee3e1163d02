"""Neighbours in feature space in array code, which is that of points on more columns."""

from functools import partial

from ..neighbours.portable import search_columns, search_flat, search_shell

search_features = search_columns
search_flat_features = partial(search_flat, search_columns)
search_feature_ball = search_shell
search_flat_feature_ball = partial(search_flat, search_shell)
