import contextlib

import jax
import pytest


@pytest.fixture(autouse=True)
def _strict_promotion():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield


@pytest.fixture(autouse=True, scope="module")
def _release_executables():
    """Each compiled program holds memory mappings, and a process may have only so many."""
    yield
    jax.clear_caches()
    # A failed check leaves its error in a token that JAX would report again at exit.
    with contextlib.suppress(jax.errors.JaxRuntimeError):
        jax.effects_barrier()
