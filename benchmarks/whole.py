"""Races between whole programs: running them, their gradients, and compiling them from cold."""

import functools

import jax
import jax.numpy as jnp

from benchmarks.rivals import both
from benchmarks.timing import Race, jitted_race
from jindex._dispatch.binding import clear_caches


def _variants(programs):
    for program in programs:

        def forward(ix, *inputs, program=program):
            return program.fn(ix, jnp, *inputs)

        def gradient(ix, *inputs, program=program):
            def loss(*inputs):
                return sum(jnp.mean(output**2) for output in program.fn(ix, jnp, *inputs))

            return jax.grad(loss, program.grad_argnums)(*inputs)

        yield program.name, forward, program.make_inputs
        yield f"grad of {program.name}", gradient, program.make_inputs


def running(programs):
    def build(function, make_inputs):
        return jitted_race(both(function), *make_inputs())

    for name, *variant in _variants(programs):
        yield name, functools.partial(build, *variant)


def compiling(programs):
    def from_cold(function, inputs):
        jax.clear_caches()
        clear_caches()
        return jax.jit(function).lower(*inputs).compile()

    def build(function, make_inputs):
        inputs = make_inputs()
        runners = {k: functools.partial(from_cold, f, inputs) for k, f in both(function).items()}
        return Race(runners, compared=())

    for name, *variant in _variants(programs):
        yield name, functools.partial(build, *variant)
