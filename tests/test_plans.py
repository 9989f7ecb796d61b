"""What a plan says, and which strategy the planner picks."""

import dataclasses
import html
from xml.etree import ElementTree

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jindex as jx
from jindex._plan.costs import CPU
from tests.strategies import STRATEGIES
from tests.support import forced, op_names, primitives

X = jax.ShapeDtypeStruct((64, 64), np.float32)
I = jax.ShapeDtypeStruct((), np.int32)  # noqa: E741
INDEX = jax.ShapeDtypeStruct((32,), np.int32)
MASK = jax.ShapeDtypeStruct((64,), np.bool_)


@pytest.mark.parametrize(
    ("index", "op", "last", "is_view"),
    [
        (..., "get", None, True),
        (np.s_[1:, ::2], "get", "Slice", True),
        (np.arange(3, 9), "get", "Slice", True),
        (jx.window(I, 4), "get", "DynamicSlice", True),
        (INDEX, "get", "Gather", False),
        (np.s_[5:5], "get", "Full", True),
        (np.s_[:, 9:3:-1], "set", "ViewCopy", True),
        (np.s_[:, :I], "set", "Select", False),
        (MASK, "set", "Select", False),
        (INDEX, "add", "Scatter", False),
        (np.s_[:, INDEX], "set", "InverseGather", False),
    ],
)
def test_choices(index, op, last, is_view):
    with forced(CPU):
        plan = jx.plan(X, index, op)
    assert (op_names(plan) or [None])[-1] == last
    assert plan.is_view == is_view


def test_ops_are_frozen_and_print_as_a_table():
    plan = jx.plan(X, np.s_[I, INDEX], mode="wrap")
    assert plan.shape == (32,)
    assert plan == jx.plan(X, np.s_[I, INDEX], mode="wrap")
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.ops[0].shape = ()
    header, row = str(plan).splitlines()
    assert header.split() == ["op", "arguments", "shape"]
    assert "Gather" in row and "i1 % 64" in row and row.endswith("(32,)")


def test_other_backends_settle_duplicates():
    with forced(STRATEGIES["plain"]):
        scatter = jx.plan(X, INDEX, "set").ops[-1]
    assert scatter.last and scatter.unique and not scatter.in_order


def test_a_cpu_plan_settles_duplicates_when_it_is_lowered_for_another_platform():
    function = jax.jit(lambda x, i: jx.setitem(x, (i, 0), 1, mode="drop"))
    with forced(CPU):
        cpu, cuda = (
            jax.export.export(function, platforms=[p])(X, INDEX).mlir_module()
            for p in ("cpu", "cuda")
        )
    assert cpu.count("stablehlo.scatter") < cuda.count("stablehlo.scatter")


def test_many_duplicates_keep_their_order_on_the_cpu():
    index = np.random.default_rng(0).integers(0, 50, 300_000)
    values = np.arange(index.size * 2, dtype=np.int32).reshape(-1, 2)
    expected = np.zeros((50, 2), np.int32)
    expected[index] = values
    np.testing.assert_array_equal(
        jax.jit(jx.setitem)(np.zeros_like(expected), index, values), expected
    )


def test_what_is_printed_is_what_runs():
    assert op_names(jx.plan(X, np.s_[1:, ::-2])) == ["Slice", "Flip"]
    assert primitives(lambda x: jx.getitem(x, np.s_[1:, ::-2], mode="clip"), X)[-2:] == [
        "slice",
        "rev",
    ]


def drawn(plan):
    return ElementTree.fromstring(plan._repr_html_().replace("<br>", "<br/>"))


def test_a_small_plan_draws_its_cells():
    picture = drawn(jx.plan(jnp.zeros((3, 4)), np.s_[[0, 0, 2], 1:3], "add"))
    marked = [(r.get("y"), r.get("x")) for r in picture.iter("rect") if r.get("opacity")]
    assert marked == [("0", "16"), ("0", "32"), ("32", "16"), ("32", "32")]
    assert [text.text for text in picture.iter("text")] == ["2", "2"]


def test_traced_and_large_plans_draw_a_summary():
    small = drawn(jx.plan(jax.ShapeDtypeStruct((2, 3, 4), np.float32), np.s_[1, I, :2]))
    assert sum(bool(rect.get("opacity")) for rect in small.iter("rect")) == 6
    large = jx.plan(jax.ShapeDtypeStruct((10**5, 10**4), np.float32), np.s_[INDEX, 10:50:2])
    assert len(large._repr_html_()) < 5000
    assert {"up to 32, by index", "10:49:2"} <= set(drawn(large).itertext())
    assert html.escape(large.rows()[0][1]) in large._repr_html_()
