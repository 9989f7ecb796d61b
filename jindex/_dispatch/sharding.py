"""Under explicit sharding, JAX wants to be told how each result is sharded."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax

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
