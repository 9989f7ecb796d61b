"""NumPy-exact, differentiable, fast indexing for JAX."""

from jindex._api.at import At, at
from jindex._api.explain import plan
from jindex._api.functions import getitem, setitem
from jindex._api.ranges import arange, arange_length
from jindex._api.strided import as_strided, sliding_window_view
from jindex._api.tensor import Tensor
from jindex._api.tensor_list import TensorList
from jindex._parse.layout import Layout
from jindex._parse.options import default_mode, set_default_mode
from jindex._parse.window import window
from jindex._plan.plan import Plan

__all__ = [
    "At",
    "Layout",
    "Plan",
    "Tensor",
    "TensorList",
    "arange",
    "arange_length",
    "as_strided",
    "at",
    "default_mode",
    "getitem",
    "plan",
    "set_default_mode",
    "setitem",
    "sliding_window_view",
    "window",
]
