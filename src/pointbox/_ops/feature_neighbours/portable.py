"""Nearest neighbours in feature space in array code, which is that of `knn` on more columns."""

from functools import partial

from ..neighbours.portable import search_columns, search_flat

search_features = search_columns
search_flat_features = partial(search_flat, search_columns)
