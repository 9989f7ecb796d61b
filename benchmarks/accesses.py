"""Single reads and writes: eagerly, under jit, grad and vmap, and in a loop."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from numpy import s_

import jindex as jx
from benchmarks.rivals import Jindex, Native, both, hosts
from benchmarks.timing import Race, jitted_race

F32, BF16, I32 = np.float32, jnp.bfloat16, np.int32


def data(shape, dtype=F32, seed=0):
    return np.asarray(np.random.default_rng(seed).integers(0, 8, shape, np.int8)).astype(dtype)


def ints(high, *shape):
    return np.asarray(np.random.default_rng(high).integers(0, high, shape, np.int32))


def distinct(high, count):
    return np.random.default_rng(high).permutation(high)[:count].astype(np.int32)


def coin(shape, density):
    return np.random.default_rng(1).random(shape) < density


class Constant:
    """Marks an index array that the program closes over, where others are traced."""

    def __init__(self, array):
        self.array = array


def access(op, shape, index, dtype=F32, scalar=False, gradient=False, batch=0):
    items = np.index_exp[index]
    traced = [item for item in items if isinstance(item, np.ndarray)]
    index = tuple(item.array if isinstance(item, Constant) else item for item in items)
    x = data(shape, dtype)
    value = () if op == "get" else (data(() if scalar else x[index].shape, dtype, 1),)

    def function(ix, traced, x, *value):
        remaining = iter(traced)
        entries = (next(remaining) if any(i is t for t in originals) else i for i in index)
        return getattr(ix, op)(x, tuple(entries), *value)

    def pulled_back(ix, traced, cotangent, *inputs):
        return jax.vjp(functools.partial(function, ix, traced), *inputs)[1](cotangent)

    originals = list(traced)
    if gradient or batch:
        functions, arguments = both(function), (traced, x, *value)
        if gradient:
            cotangent = data(x[index].shape if op == "get" else shape, dtype, 2)
            functions, arguments = both(pulled_back), (traced, cotangent, x, *value)
        if batch:
            functions = {rival: jax.vmap(f) for rival, f in functions.items()}
            arguments = jax.tree.map(lambda a: np.stack([a] * batch), arguments)
        return jitted_race(functions, *arguments)
    # No functional write can beat one pass over x, and no read one pass over its result.
    moved = jnp.asarray(x[index] if op == "get" else x)
    copy = functools.partial(jax.jit(jnp.negative), moved)
    return jitted_race(both(function), traced, x, *value, copy=copy, **hosts(op, x, index, *value))


def named(name, op, shape, index, dtype=F32, **options):
    label = f"{name} {np.dtype(dtype).name}{list(shape)}"
    return label, functools.partial(access, op, shape, index, dtype, **options)


def writes():
    for n in (1000, 1024):
        square = (n, n)
        yield named("x[:, ::2] = v", "set", square, s_[:, ::2])
        yield named("x[1::2, ::3] = v", "set", square, s_[1::2, ::3])
        yield named("x[:, -9:8:-1] = v", "set", square, s_[:, -9:8:-1])
        yield named("x[8:-8, 8:-8] += v", "add", square, s_[8:-8, 8:-8])
        yield named("x[:, idx] = v", "set", square, s_[:, distinct(n, n // 2)])
        yield named("x[:, idx] += v", "add", square, s_[:, ints(n, n // 4)])
        yield named("x[constant mask] = s", "set", square, Constant(coin(square, 0.3)), scalar=True)
        yield named("x[:, constant run] = v", "set", square, s_[:, Constant(np.arange(90, 800))])
        yield named("grad of x[::2, ::2]", "get", square, s_[::2, ::2], gradient=True)
        yield named("grad of x[:, 1::3]", "get", square, s_[:, 1::3], gradient=True)
        yield named("grad of x[:, idx]", "get", square, s_[:, ints(n, n // 2)], gradient=True)
        yield named("grad of x[idx] = v", "set", (8 * n, n // 8), ints(8 * n, 2 * n), gradient=True)
        yield named("grad of x[:, ::2] = v", "set", square, s_[:, ::2], gradient=True)
    yield named("x[::2] = v", "set", (257,), s_[::2])
    yield named("x[:, 1::2] = v", "set", (200, 200), s_[:, 1::2])
    yield named("x[::2, ::3] = v", "set", (255, 255), s_[::2, ::3])
    yield named("x[:, idx] = v", "set", (300, 300), s_[:, distinct(300, 30)])
    yield named("x[1::4] = v", "set", (3_000_001,), s_[1::4], I32)
    yield named("x[::-1] = v", "set", (500_000,), s_[::-1])
    yield named("x[idx, ::-1] = v", "set", (2700, 700), s_[distinct(2700, 900), ::-1])
    yield named("x[:, -9:8:-1] = v", "set", (250, 250), s_[:, -9:8:-1])
    yield named("x[::2] = v", "set", (3001, 300), s_[::2])
    yield named("x[:, 1::2] = v", "set", (8, 511, 512), s_[:, 1::2])
    yield named("x[:, ::2] = v", "set", (5000, 5000), s_[:, ::2])
    yield named("x[:, ::2] = v", "set", (768, 1536), s_[:, ::2], BF16)
    yield named("x[:, ::37] = v", "set", (1500, 1500), s_[:, ::37])
    yield named("x[..., 1::2] += v", "add", (24, 200, 96), s_[..., 1::2])
    yield named("x[:, ::2, ::2] = v", "set", (8, 225, 225, 3), s_[:, ::2, ::2])
    yield named("x[..., ::-1, ::2] = v", "set", (4, 6, 20, 30, 50), s_[..., ::-1, ::2], I32)
    yield named("x[..., idx] = v", "set", (16, 100, 512), s_[..., distinct(512, 200)], BF16)
    yield named("x[:, idx] = v", "set", (32, 700, 48), s_[:, distinct(700, 300)])
    yield named("x[:, idx] = v", "set", (20_000, 90), s_[:, distinct(90, 5)])
    yield named("x[:, idx] += v", "add", (900, 700), s_[:, ints(700, 250)], BF16)
    yield named("x[..., 0] += v", "add", (600, 800, 3), s_[..., 0])
    rows = Constant(coin(30_000, 0.2))
    yield named("x[constant row mask] = s", "set", (30_000, 24), rows, scalar=True)
    yield named("x[constant mask] = v", "set", (700, 900), Constant(coin((700, 900), 0.4)))
    images = (8, 16, 32, 32)
    yield named("x[constant mask] = s", "set", images, Constant(coin(images, 0.3)), scalar=True)
    yield named("grad of x[::2, ::2]", "get", (901, 1101), s_[::2, ::2], gradient=True)
    shuffled = s_[:, Constant(distinct(900, 900))]
    yield named("grad of x[:, constant permutation]", "get", (700, 900), shuffled, gradient=True)
    yield named("grad of x[..., ::4]", "get", (12, 150, 602), s_[..., ::4], gradient=True)
    yield named("grad of x[..., idx]", "get", (8, 300, 640), s_[..., ints(640, 100)], gradient=True)
    yield named("grad of x[:, idx]", "get", (12_000, 60), s_[:, ints(60, 25)], BF16, gradient=True)
    yield named("grad of x[idx] = v", "set", (200_000,), ints(200_000, 50_000), gradient=True)
    grid = s_[::2, distinct(900, 200)]
    yield named("grad of x[::2, idx] = v", "set", (1100, 900), grid, gradient=True)


def limits():
    for rows, width, dtype in ((50_000, 128, F32), (30_001, 100, F32), (20_000, 256, BF16)):
        shape = (rows, width)
        yield named("x[idx]", "get", shape, ints(rows, 16_384), dtype)
        yield named("x[idx] += v", "add", shape, ints(rows, 16_384), dtype)
        yield named("x[9:-9, 3:90]", "get", shape, s_[9:-9, 3:90], dtype)
        yield named("x[9:900, 3:90] = v", "set", shape, s_[9:900, 3:90], dtype)
        yield named(
            "x[rows, idx]", "get", shape, (Constant(np.arange(rows)), ints(width, rows)), dtype
        )
    yield named("x[idx]", "get", (1_000_000,), ints(1_000_000, 300_000), I32)
    yield named("x[idx] += v", "add", (1000,), ints(1000, 500_000))
    yield named("x[:, idx] += v", "add", (16, 2000, 64), s_[:, ints(2000, 1500)])
    yield named("x[:, :3] = v", "set", (250_000, 4), s_[:, :3])
    yield named("x[9:-9, 9:-9] = v", "set", (1700, 2100), s_[9:-9, 9:-9])
    yield named("x[:, 20:150] = v", "set", (60, 200, 6, 20), s_[:, 20:150])
    yield named("x[idx] = v", "set", (900, 50, 40), distinct(900, 400))
    yield named("x[idx] = v", "set", (40_000, 64), distinct(40_000, 9000))
    yield named("x[idx] = v", "set", (2000, 1500), distinct(2000, 1200))
    yield named("x[idx] = s", "set", (20_000, 100), ints(20_000, 9000), scalar=True)
    yield named("x[idx] += v", "add", (3000, 48), ints(3000, 40_000), BF16)
    yield named("x[idx] += v", "add", (16_000, 7, 7, 3), ints(16_000, 4000), BF16)
    yield named("grad of x[:, idx]", "get", (16, 2000, 64), s_[:, ints(2000, 1500)], gradient=True)
    yield named("x[i, j]", "get", (1500, 1500), (ints(1500, 200_000), ints(1499, 200_000)))
    yield named("grad of x[idx]", "get", (30_000, 96), ints(30_000, 8192), gradient=True)
    for shape in ((2000, 2000), (1024, 2048)):
        for name, index in (
            ("x[i] = v", lambda i: i),
            ("x[:, i] = v", lambda i: s_[:, i]),
            ("x[idx] = v", lambda i: i + jnp.array([0, 30, 7, 90])),
            ("x[:, idx] = v", lambda i: s_[:, i + jnp.array([0, 30, 7, 90])]),
        ):
            yield f"loop of {name} float32{list(shape)}", functools.partial(looped, shape, index)


def looped(shape, index):
    def function(ix, x, value):
        return jax.lax.fori_loop(0, 500, lambda i, x: ix.set(x, index(i), value + i), x)

    x = data(shape)
    return jitted_race(both(function), x, data(x[index(0)].shape), donate=True)


def batched():
    position = np.asarray(7, np.int32)
    for name, op, index in (
        ("x[i]", "get", position),
        ("x[idx]", "get", ints(200, 64)),
        ("x[:, idx]", "get", s_[:, ints(250, 64)]),
        ("x[::2, ::-1]", "get", s_[::2, ::-1]),
        ("x[i] = v", "set", position),
        ("x[i, ::2] = v", "set", s_[position, ::2]),
        ("x[9:90, 9:90] = v", "set", s_[9:90, 9:90]),
        ("x[:, 60:190] += v", "add", s_[:, 60:190]),
        ("x[:, ::2] = v", "set", s_[:, ::2]),
        ("x[:, ::10] = v", "set", s_[:, ::10]),
        ("x[idx] = v", "set", distinct(200, 64)),
        ("x[:, idx] = v", "set", s_[:, distinct(250, 64)]),
        ("x[idx] += v", "add", ints(200, 64)),
        ("x[9:90, 9:90] += v", "add", s_[9:90, 9:90]),
    ):
        yield named(f"vmap(64) of {name}", op, (200, 250), index, batch=64)
    for name, index in (
        ("x[:, constant idx] = v", s_[:, Constant(distinct(250, 64))]),
        ("x[constant idx, ::2] = v", s_[Constant(distinct(200, 64)), ::2]),
    ):
        yield named(
            f"vmap(64) of grad of {name}", "set", (200, 250), index, batch=64, gradient=True
        )
    for name, op, index in (
        ("x[1::3] = v", "set", s_[1::3]),
        ("x[9:-9] += v", "add", s_[9:-9]),
        ("x[constant idx] = v", "set", Constant(distinct(1000, 400))),
    ):
        yield named(f"vmap(1000) of {name}", op, (1000,), index, batch=1000)


def eager():
    index, mask = ints(32, 8), coin((32, 24), 0.3)
    for name, op, item in (
        ("x[3]", "get", 3),
        ("x[3, 5]", "get", (3, 5)),
        ("x[2:9]", "get", s_[2:9]),
        ("x[::2, None, ::-1]", "get", s_[::2, None, ::-1]),
        ("x[idx]", "get", jnp.asarray(index)),
        ("x[:, NumPy idx]", "get", s_[:, index % 24]),
        ("x[mask]", "get", jnp.asarray(mask)),
        ("x[3] = s", "set", 3),
        ("x[2:9, ::2] = s", "set", s_[2:9, ::2]),
        ("x[idx] = s", "set", jnp.asarray(index)),
        ("x[mask] = s", "set", jnp.asarray(mask)),
        ("x[idx] += s", "add", jnp.asarray(np.unique(index))),
    ):
        for way in ("getitem", "at", "Tensor")[op == "add" :]:
            yield f"{name} through {way}", functools.partial(eager_access, op, item, way)
    for name, item in (("x[3]", 3), ("x[idx]", jnp.asarray(index))):
        yield f"{name} = sin({name}) through apply", functools.partial(eager_apply, item)
    yield "x[i] at a new i each time", new_offsets


def eager_apply(index):
    x = jnp.asarray(data((32, 24)))
    runners = {
        "native": lambda: x.at[index].apply(jnp.sin),
        "jindex": lambda: jx.at(x)[index].apply(jnp.sin),
    }
    return Race(runners, calls=20)


def new_offsets():
    x, ours, theirs = jnp.zeros((100_000, 4)), *itertools.tee(itertools.cycle(range(100_000)))
    runners = {"native": lambda: x[next(theirs)], "jindex": lambda: jx.getitem(x, next(ours))}
    return Race(runners, calls=20)


def eager_access(op, index, way):
    x, value = jnp.asarray(data((32, 24))), () if op == "get" else (2.0,)
    tensor = jx.Tensor(x)

    def through_tensor():
        if op == "get":
            return jnp_array(tensor[index])
        if op == "set":
            tensor[index] = value[0]
        else:
            tensor[index] += value[0]
        return tensor.array

    def jnp_array(result):
        return result.array if isinstance(result, jx.Tensor) else result

    ours = {
        "getitem": lambda: getattr(Jindex, op)(x, index, *value),
        "at": lambda: getattr(jx.at(x)[index], op)(*value),
        "Tensor": through_tensor,
    }
    runners = {"native": lambda: getattr(Native, op)(x, index, *value), "jindex": ours[way]}
    return Race(runners, calls=20)
