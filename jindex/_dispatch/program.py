"""Requests become cached, jitted programs. Autodiff picks between a request's two plans."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero

from jindex._dispatch import sharding
from jindex._dispatch.hazards import needs_fences
from jindex._dispatch.overlaps import Exposed, exposed_operands, with_overlap_fenced
from jindex._lower.check import Claim, check, tie
from jindex._lower.cotangents import fenced, with_cotangent
from jindex._lower.fences import materialised
from jindex._lower.run import Context, claims, run, run_ops
from jindex._parse.entries import Setting
from jindex._parse.values import as_weak_as
from jindex._plan.costs import Costs, costs_for
from jindex._plan.ops import SUMS, Check, Combine, Fold, Op, Slice, Walk
from jindex._plan.plan import Plan
from jindex._plan.request import READS, REDUCTIONS, VALUE, Request, fitted, make_plan

Program = Callable[..., Any]
# Inlined while tracing, a program hides nothing from proofs. Newer JAX inlines later for True.
_INLINE: Any = jax.Inline.JAX_EARLY if hasattr(jax, "Inline") else True


@dataclass(frozen=True)
class Task:
    """What a program does with one array. Requests that come to the same plans share a task."""

    plain: Plan
    functional: Plan
    has_value: bool
    op: str
    out_sharding: Any
    fenced: frozenset[int]  # of the request's hazards
    exposed: Exposed
    request: Request = field(compare=False)
    around_function: Program | None = None  # stands in for the plans of an `apply`


def costs_in(setting: Setting) -> Costs:
    return costs_for(jax.default_backend(), jax.device_count(), setting)


def plan_for(request: Request, requires_grad: bool) -> Plan:
    plan = make_plan(request, costs_in(request.setting), requires_grad)
    return with_overlap_fenced(request, plan)


@functools.lru_cache(maxsize=1024)
def _plan_for_value_alone(request: Request) -> Plan:
    return plan_for(request._replace(setting=request.setting._replace(is_x_constant=True)), True)


@functools.lru_cache(maxsize=4096)
def program_for(requests: tuple[Request, ...], x64: bool) -> Program:
    """A function of each request's array and value, and then the operands.

    `x64` is only part of the key: it decides the types of sums and counts.
    """
    tasks = tuple(map(_task, requests))
    program, fences = _jitted(tasks), [task.functional.fences_cotangent for task in tasks]
    if not requests[0].setting.is_linearised:
        return program
    # Inside the jitted program, the backward pass would show nothing of what comes before it.
    slices = (op for task in tasks for op in task.functional.ops if isinstance(op, Slice))
    if any(len(set(op.gradient)) > 1 for op in slices):
        program = functools.partial(_execute, tasks, None)
    if not any(fences):
        return program

    def marked(*arguments: Any) -> Any:
        results = program(*arguments)
        if len(tasks) == 1:
            return with_cotangent(results, fenced)
        return [with_cotangent(r, fenced) if f else r for f, r in zip(fences, results, strict=True)]

    return marked


def _task(request: Request) -> Task:
    plain, functional = plan_for(request, False), plan_for(request, True)
    has_value = request.value_shape is not None
    fenced = request.hazards if needs_fences(plain) else frozenset()
    exposed = exposed_operands(request, plain, functional)
    out_sharding = request.options.out_sharding
    return Task(plain, functional, has_value, request.op, out_sharding, fenced, exposed, request)


@functools.lru_cache(maxsize=1024)
def _jitted(tasks: tuple[Task, ...]) -> Program:
    def program(*arguments: Any) -> Any:
        return _execute(tasks, None, *arguments)

    program.__name__ = program.__qualname__ = f"jindex_{tasks[0].op}"
    return jax.jit(program, inline=_INLINE)


@functools.lru_cache(maxsize=1024)
def donating(program: Program) -> Program:
    """`program`, free to reuse the buffer of its array."""
    return jax.jit(program, donate_argnums=0)


@functools.lru_cache(maxsize=1024)
def on_ref(program: Program, writes: bool) -> Program:
    """`program` on the contents of a `jax.Ref`."""

    def jindex_ref(ref: Any, *arguments: Any) -> Any:
        result = program(ref[...], *arguments)
        return jax.ref.set(ref, ..., result) if writes else result

    return jax.jit(jindex_ref)


@functools.lru_cache(maxsize=1024)
def _around_function(plan: Plan) -> Program:
    """A plan for `apply`, with all but the op that calls the user's function jitted."""
    spot = next((n for n, op in enumerate(plan.ops) if isinstance(op, Combine | Fold | Walk)), 0)
    before, middle, after = plan.ops[:spot], plan.ops[spot : spot + 1], plan.ops[spot + 1 :]

    def jitted(steps: tuple[Op, ...], wanted: set[str]) -> Program:
        def jindex_apply(arrays: dict[str, Any], operands: Any) -> dict[str, Any]:
            results = run_ops(steps, Context(plan, operands), arrays)
            return {op.output: results[op.output] for op in steps if op.output in wanted}

        return jax.jit(jindex_apply, inline=_INLINE) if steps else lambda *_: {}

    first = jitted(before, {name for op in middle + after for name in op.inputs})
    last = jitted(after, {plan.result})

    def program(function: Any, x: Any, operands: Any) -> Any:
        arrays = {"x": x} | first({"x": x}, operands)
        arrays = run_ops(middle, Context(plan, operands, function), arrays)
        return (arrays | last(arrays, operands))[plan.result]

    return program


@functools.lru_cache(maxsize=1024)
def _apply_task(request: Request) -> Task:
    task = _task(request)
    plan = task.plain if task.functional.is_for_tangents else task.functional
    return replace(task, around_function=_around_function(plan))


PROGRAM_CACHES = (
    program_for,
    _plan_for_value_alone,
    _jitted,
    donating,
    on_ref,
    _around_function,
    _apply_task,
)


def apply_program(requests: tuple[Request, ...], function: Any) -> Program:
    """The user's function is traced on each call, outside any cache or custom rule, so that what
    it closes over is current and can be differentiated."""
    return functools.partial(_execute, tuple(map(_apply_task, requests)), function)


def _execute(tasks: tuple[Task, ...], function: Any, *arguments: Any) -> Any:
    """`function` is that of an `apply`."""
    remaining = iter(arguments)
    pairs = [(next(remaining), next(remaining) if task.has_value else None) for task in tasks]
    operands = tuple(remaining)
    out_sharding = tasks[0].out_sharding
    mesh = sharding.explicit_mesh(arguments, out_sharding)
    if mesh is not None:
        results = _on_mesh(tasks, function, pairs, operands, mesh)
    else:
        results = _checked(tasks, [function] * len(tasks), pairs, operands)
        if out_sharding is not None:
            results = jax.lax.with_sharding_constraint(results, out_sharding)
    return results[0] if len(tasks) == 1 else results


def _on_mesh(tasks: tuple[Task, ...], function: Any, pairs: Any, operands: Any, mesh: Any) -> Any:
    specs = [_out_spec(task, x, operands, mesh) for task, (x, _) in zip(tasks, pairs, strict=True)]
    makers, closures = zip(*(sharding.opened(function, x, mesh) for x, _ in pairs), strict=True)

    def body(closures: Any, pairs: Any, operands: Any) -> list[Any]:
        functions = [make(closure) for make, closure in zip(makers, closures, strict=True)]
        return _checked(tasks, functions, pairs, operands)

    return sharding.left_to_xla(body, mesh, specs, closures, pairs, operands)


def _out_spec(task: Task, x: Any, operands: Sequence[Any], mesh: Any) -> Any:
    if task.out_sharding is not None:
        return getattr(task.out_sharding, "spec", task.out_sharding)
    if task.op == "get":
        return sharding.read_spec(fitted(task.request), x, operands, mesh)
    return jax.P() if task.op in READS else jax.P(*sharding.spec_of(x))


def _checked(tasks: tuple[Task, ...], functions: Any, pairs: Any, operands: Any) -> list[Any]:
    facts: list[Claim] = []
    results = []
    for task, function, (x, value) in zip(tasks, functions, pairs, strict=True):
        value, operands = _fenced(task, value, operands)
        context = Context(task.plain, operands)
        facts += claims(task.plain, context)
        if task.exposed.slots:  # after the claims, so that checks can be shared
            x, apart = task.exposed.fenced(x, operands)
            context = Context(task.plain, apart)
        if task.around_function is not None:
            result = task.around_function(function, x, context.operands)
        elif task.plain.ops == task.functional.ops:
            result = run(task.plain, context, x, value)
        else:
            result = _switched_by_autodiff(task, x, value, context.operands)
        results.append(result if task.op in REDUCTIONS else as_weak_as(x, result))
    own = [check(facts)] if facts else []
    return [_tied(own + _shared(task, operands), r) for task, r in zip(tasks, results, strict=True)]


def _shared(task: Task, operands: Any) -> list[Any]:
    return [operands[t.slot] for op in task.plain.ops if isinstance(op, Check) for t in op.shared]


def _tied(tokens: list[Any], result: Any) -> Any:
    for token in tokens:
        result = tie(token, result)
    # With jit disabled, a NumPy array may have passed straight through.
    return result if isinstance(result, jax.Array) else jax.numpy.array(result)


def _fenced(task: Task, value: Any, operands: Any) -> tuple[Any, Any]:
    inputs = [*operands, value]
    for slot in sorted(task.fenced):
        inputs[slot] = materialised(task.plain.costs.fence, inputs[slot])
    return inputs[VALUE], tuple(inputs[:VALUE])


def _switched_by_autodiff(task: Task, x: Any, value: Any, operands: Any) -> Any:
    """The plain plan, unless any transform differentiates it, however much later."""

    def plain(x: Any, value: Any, operands: Any) -> Any:
        return run(task.plain, Context(task.plain, operands), x, value)

    def jvp(primals: Any, tangents: Any) -> Any:
        # What is not perturbed stays out, or a zero tangent could meet an infinite partial.
        moving = {
            place: tangent
            for place, tangent in enumerate(tangents[:2])
            if tangent is not None and not isinstance(tangent, SymbolicZero)
        }

        def differentiated(plan: Plan) -> Any:
            def function(perturbed: dict[int, Any]) -> Any:
                x, value = (perturbed.get(place, primals[place]) for place in range(2))
                return run(plan, Context(task.functional, primals[2]), x, value)

            return jax.jvp(function, ({at: primals[at] for at in moving},), (moving,))

        plan = for_tangent = task.functional
        if 0 not in moving and task.op in ("set", *SUMS):
            for_tangent = _plan_for_value_alone(task.request)
        result, tangent = differentiated(for_tangent)
        if plan.is_for_tangents:
            result = switch(*primals)
        elif for_tangent.ops != plan.ops:
            result = run(plan, Context(plan, primals[2]), *primals[:2])
        return result, tangent

    plain.__name__ = "view_copy" if task.plain.is_view and task.op not in READS else task.op
    switch = jax.custom_jvp(plain)
    switch.defjvp(jvp, symbolic_zeros=True)
    return switch(x, value, operands)
