"""One small interface over each library, so that a case is written once."""

import importlib.util

import jax
import jax.numpy as jnp
import numpy as np

import jindex as jx


class Native:
    @staticmethod
    def get(x, index):
        return x[index]

    @staticmethod
    def set(x, index, value):
        return x.at[index].set(value)

    @staticmethod
    def add(x, index, value):
        return x.at[index].add(value)


class Jindex:
    get = staticmethod(jx.getitem)
    set = staticmethod(jx.setitem)

    @staticmethod
    def add(x, index, value):
        return jx.at(x)[index].add(value)


class NumPy:
    """Functional like the others: a read is a copy, and a write copies x first."""

    @staticmethod
    def get(x, index):
        return np.ascontiguousarray(x[index])

    @staticmethod
    def set(x, index, value):
        x = x.copy()
        x[index] = value
        return x

    @staticmethod
    def add(x, index, value):
        x = x.copy()
        if all(isinstance(item, slice | int) for item in np.index_exp[index]):
            x[index] += value
        else:
            np.add.at(x, index, value)
        return x


def hosts(op, x, index, *value):
    """Runners for NumPy and, where it is installed and can do the same, PyTorch."""
    if x.dtype == jnp.bfloat16:
        return {}
    runners = {"numpy": lambda: getattr(NumPy, op)(x, index, *value)}
    items = np.index_exp[index]
    is_forward = all((item.step or 1) > 0 for item in items if isinstance(item, slice))
    counts_duplicates = op == "add" and any(isinstance(item, np.ndarray) for item in items)
    if importlib.util.find_spec("torch") and is_forward and not counts_duplicates:
        runners["torch"] = _torch_runner(op, x, items, *value)
    return runners


def _torch_runner(op, x, items, value=None):
    import torch

    x, items, value = jax.tree.map(
        lambda a: torch.as_tensor(a) if isinstance(a, np.ndarray) else a, (x, items, value)
    )

    def run():
        if op == "get":
            return x[items].contiguous()
        result = x.clone()
        result[items] = value if op == "set" else result[items] + value
        return result

    return run


def both(function):
    """`function(ix, ...)` for native JAX and for jindex."""
    return {
        "native": lambda *arguments: function(Native, *arguments),
        "jindex": lambda *arguments: function(Jindex, *arguments),
    }
