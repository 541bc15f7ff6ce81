"""A cluster's shared model, which is solved from its members' summed statistics.

It is a linear term plus tanh units whose inner weights are random. A ridge regression on such
features needs only their Gram matrix, which adds up over devices (Fanì and others, "Accelerating
Heterogeneous Federated Learning with Closed-form Classifiers", 2024).

A Gram matrix of many features gives its samples away, so a sum has few: see `SHARE`. Instead the
generations build on each other. Each fits what the one before leaves unexplained, with fresh units.

    recipe = make_recipe(spec, previous, scaling, seed, new_labels)    # coordinator
    part = numbers(recipe, x, y)                                       # each member
    model = solve(recipe, [sum of one group's parts, ...])             # coordinator
"""

from driftbus_shared.shared_model.fitting import LARGEST_NUMBER, MEMORY, numbers, possible, solve
from driftbus_shared.shared_model.model import SharedModel, convert
from driftbus_shared.shared_model.recipe import SHARE, Recipe, due, fewest_labels, make_recipe

__all__ = [
    "LARGEST_NUMBER",
    "MEMORY",
    "SHARE",
    "Recipe",
    "SharedModel",
    "convert",
    "due",
    "fewest_labels",
    "make_recipe",
    "numbers",
    "possible",
    "solve",
]
