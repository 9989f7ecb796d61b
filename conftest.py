"""Settings shared by the tests and by the examples in docstrings."""

import os

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jindex

jax.config.update("jax_num_cpu_devices", 4)
# The tests run in several processes, and each would claim most of a GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# JINDEX_FUZZ=20 draws twenty times the examples, afresh on each run.
_fuzz = int(os.environ.get("JINDEX_FUZZ", "0"))
hypothesis.settings.register_profile(
    "jindex",
    max_examples=30 * (_fuzz or 1),
    derandomize=not _fuzz,
    database=None,
    deadline=None,
    phases=[hypothesis.Phase.generate],
    report_multiple_bugs=False,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("jindex")


@pytest.fixture(autouse=True)
def _names_for_docstrings(doctest_namespace):
    doctest_namespace.update(jax=jax, jnp=jnp, np=np, jx=jindex)
