from unittest import mock

import jax
import pytest

from jindex._dispatch.binding import clear_caches


@pytest.fixture(autouse=True)
def _one_device():
    clear_caches()
    with mock.patch.object(jax, "device_count", lambda: 1):
        yield
    clear_caches()
