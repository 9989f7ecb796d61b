"""One of the two processes of test_two_processes."""

import sys

import jax
import numpy as np
import pytest

import jindex as jx


def main(address, rank):
    jax.config.update("jax_platforms", "cpu")
    jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
    mesh = jax.make_mesh((2,), ("rows",), axis_types=(jax.sharding.AxisType.Auto,))
    rows = jax.NamedSharding(mesh, jax.P("rows"))
    host = np.arange(24.0, dtype=np.float32).reshape(4, 6)

    def spread(array):
        return jax.make_array_from_callback(array.shape, rows, lambda part: array[part])

    @jax.jit
    def total(x, columns):
        return jx.at(x)[np.arange(4), columns].set(0).sum()

    x, good, bad = spread(host), spread(np.int32([0, 1, 2, 3])), spread(np.int32([0, 1, 2, 9]))
    assert total(x, good) == host.sum() - host.trace()
    # Only the second process holds the bad index.
    with pytest.raises(Exception, match="jindex: index 9"):
        total(x, bad).block_until_ready()
    with pytest.raises(IndexError, match="index 9"):
        jx.getitem(x, np.s_[:, bad])
    assert jx.at(x)[:, good].sum() == host[:, :4].sum()
    assert total(x, good) == host.sum() - host.trace()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
