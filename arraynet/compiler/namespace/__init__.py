"""The Array API on symbols: the `xp` that formulas are given while they are traced."""

import math
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from arraynet.compiler.graph import DTYPES
from arraynet.compiler.namespace.creation import *  # noqa: F403
from arraynet.compiler.namespace.elementwise import *  # noqa: F403
from arraynet.compiler.namespace.extensions import PRIMITIVES as PRIMITIVES
from arraynet.compiler.namespace.manipulation import *  # noqa: F403
from arraynet.compiler.namespace.reductions import *  # noqa: F403

bool, int32, int64, float32, float64 = map(np.dtype, DTYPES)
e, inf, nan, pi, newaxis = math.e, math.inf, math.nan, math.pi, None
isdtype = np.isdtype


def __array_namespace_info__() -> Any:
    return SimpleNamespace(dtypes=lambda **_: {name: np.dtype(name) for name in DTYPES})


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(f"it uses xp.{name}, which the compiler lacks")
