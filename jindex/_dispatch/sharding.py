"""Under explicit sharding, JAX wants to be told how each result is sharded."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jindex._normalise.expressions import Axis, Indices
from jindex._normalise.selection import Selection
from jindex._parse.entries import Shape


def explicit_mesh(arrays: Sequence[Any], out_sharding: Any) -> Any:
    """The mesh of the call, if it has explicit axes."""
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(a).sharding.mesh for a in arrays)]
    if isinstance(out_sharding, jax.NamedSharding):
        meshes.append(out_sharding.mesh.abstract_mesh)
    return next((mesh for mesh in meshes if mesh.explicit_axes), None)


def left_to_xla(function: Callable[..., Any], mesh: Any, out_specs: Any, *arrays: Any) -> Any:
    """Run `function` with XLA choosing the shardings inside it."""
    with jax.sharding.use_abstract_mesh(mesh):
        automatic = jax.sharding.auto_axes(
            function, axes=mesh.explicit_axes, out_sharding=out_specs
        )
        return automatic(*arrays)


def opened(function: Any, x: Any, mesh: Any) -> tuple[Callable[[Any], Any], list[Any]]:
    """An elementwise function's closure, and what makes the function again inside `left_to_xla`.

    An array with an explicit type can enter there only as an argument, for use with explicit axes.
    """
    if function is None:
        return lambda _: None, []
    with jax.sharding.use_abstract_mesh(mesh):  # the lambda keeps JAX from reusing an old trace
        traced = jax.make_jaxpr(lambda old: function(old))(jax.ShapeDtypeStruct((), x.dtype))
    if not any(jax.typeof(array).sharding.mesh.explicit_axes for array in traced.consts):
        return lambda _: function, []

    def elementwise(closure: Any, old: Any) -> Any:
        return jnp.vectorize(lambda one: jax.core.eval_jaxpr(traced.jaxpr, closure, one)[0])(old)

    def explicit(closure: Any, old: Any) -> Any:
        # Any sharding is right. This one moves nothing where `old` has a whole axis of x.
        sharded = {n: names for n, names in zip(x.shape, spec_of(x), strict=True) if names}
        specs = [jax.P(*spec_of(array)) for array in traced.consts]
        in_sharding = specs, jax.P(*(sharded.pop(n, None) for n in old.shape))
        return jax.sharding.explicit_axes(
            elementwise, axes=mesh.explicit_axes, in_sharding=in_sharding
        )(closure, old)

    return lambda closure: functools.partial(explicit, closure), list(traced.consts)


def spec_of(array: Any) -> tuple[Any, ...]:
    spec = tuple(jax.typeof(array).sharding.spec)
    return (*spec, *[None] * (array.ndim - len(spec)))


def read_spec(selection: Selection, x: Any, operands: Sequence[Any], mesh: Any) -> Any:
    """Each result axis is sharded as the axis of x, or of the index, that it runs along."""
    of_x = _through_reshape(spec_of(x), x.shape, selection.source_shape)
    from_x, from_index = [], []
    for coordinate, names in zip(selection.coordinates, of_x, strict=True):
        for atom, _ in coordinate.terms:
            if isinstance(atom, Axis):
                from_x.append((atom.axis, names))
        for lookup in coordinate.lookups():
            if isinstance(lookup.table, Indices):
                pairs = zip(lookup.at, spec_of(operands[lookup.table.operand.slot]), strict=True)
                from_index += [(at.atom.axis, n) for at, n in pairs if isinstance(at.atom, Axis)]

    spec: list[Any] = [None] * len(selection.shape)
    used: set[str] = set()
    for axis, names in from_x + from_index:
        group = {names} if isinstance(names, str) else set(names or ())
        parts = math.prod(mesh.shape[name] for name in group)
        if group and spec[axis] is None and not group & used and selection.shape[axis] % parts == 0:
            spec[axis] = names
            used |= group
    return jax.P(*spec)


def _through_reshape(spec: tuple[Any, ...], shape: Shape, target: Shape) -> list[Any]:
    """An axis that survives a reshape keeps its sharding."""
    kept = {(math.prod(shape[:a]), shape[a]): names for a, names in enumerate(spec)}
    return [kept.get((math.prod(target[:a]), length)) for a, length in enumerate(target)]
