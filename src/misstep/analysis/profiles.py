"""Selection profiles: what matters for one kind of work, and what is ruled out."""

import math
from pathlib import Path

import msgspec
from msgspec import Struct

from misstep.analysis.amounts import is_amount
from misstep.analysis.scorecard import RECIPES
from misstep.core.errors import InputError, Invalid, unknown
from misstep.files.documents import read_document

WEIGHED = ("success", *RECIPES)
# What a limit can name: a score, or a figure of the scorecard's.
LIMITED = (
    *(name for name in WEIGHED if name != "efficiency"),
    *dict.fromkeys(name for recipe in RECIPES.values() for name in recipe.scored + recipe.shown),
)


class Profile(Struct, kw_only=True, forbid_unknown_fields=True):
    name: str = ""
    weights: dict[str, float]
    at_least: dict[str, float] = {}
    at_most: dict[str, float] = {}


PROFILES = {
    "automation": Profile(
        name="back-end automation",
        weights={"success": 3, "accuracy": 3, "fault_tolerance": 3, "state": 2, "planning": 2},
        at_least={"success": 0.8},
    ),
    "customer-service": Profile(
        name="customer service",
        weights={"success": 3, "interaction": 4, "safety": 2, "state": 2, "efficiency": 1},
        at_least={"success": 0.7, "interaction": 0.7},
    ),
    "high-volume": Profile(
        name="high-volume queries",
        weights={"success": 3, "efficiency": 5, "accuracy": 2},
        at_least={"success": 0.7},
    ),
    "high-stakes": Profile(
        name="money or permissions",
        weights={"success": 3, "safety": 5, "state": 3, "accuracy": 2, "observability": 2},
        at_least={"success": 0.9},
        at_most={"forbidden_action_rate": 0},
    ),
    "integration": Profile(
        name="multi-system integration",
        weights={"success": 3, "planning": 4, "fault_tolerance": 3, "coverage": 2, "state": 2},
        at_least={"success": 0.7},
    ),
}


def find_profile(name: str) -> Profile:
    """One of ours by name, or the user's own from a YAML or JSON file."""
    if name in PROFILES:
        return PROFILES[name]
    if not Path(name).is_file():
        raise InputError(f"{unknown('profile', name, PROFILES)}, or give a file")
    document = read_document(Path(name))
    with document.locating():
        try:
            profile = msgspec.convert(document.data, Profile, strict=False)
        except msgspec.ValidationError as error:
            raise Invalid((), f"a profile has weights, at_least and at_most: {error}") from None
        _check(profile)
    profile.name = profile.name or Path(name).stem
    return profile


def _check(profile: Profile) -> None:
    for key, known in (("weights", WEIGHED), ("at_least", LIMITED), ("at_most", LIMITED)):
        for name, value in getattr(profile, key).items():
            if name not in known:
                raise Invalid((key, name), unknown("dimension", name, known))
            if not 0 <= value < math.inf:
                raise Invalid((key, name), f"{name} must be 0 or more, not {value:g}")
            if key != "weights" and not is_amount(name) and value > 1:
                raise Invalid((key, name), f"{name} is a rate from 0 to 1, not {value:g}")
    if not any(profile.weights.values()):
        raise Invalid(("weights",), "give at least one weight above 0")
