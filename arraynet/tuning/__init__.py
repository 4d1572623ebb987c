"""Hyper-parameter search. Optuna is imported only when one runs."""

from arraynet.tuning.ranges import Choice, Linear, Log, NearOne, PowersOfTwo, Range, ready_space
from arraynet.tuning.search import SearchResult, tune
from arraynet.tuning.trials import Trial, Trials

__all__ = [
    "Choice",
    "Linear",
    "Log",
    "NearOne",
    "PowersOfTwo",
    "Range",
    "SearchResult",
    "Trial",
    "Trials",
    "ready_space",
    "tune",
]
