from unittest import mock

import jax
import pytest

from jindex._dispatch.binding import clear_caches


@pytest.fixture(autouse=True)
def _one_cpu():
    if jax.default_backend() != "cpu":
        pytest.skip("these are the CPU's cost rules")
    clear_caches()
    with mock.patch.object(jax, "device_count", lambda: 1):
        yield
    clear_caches()
