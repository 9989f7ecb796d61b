"""Times jindex and native JAX alternately, checks that they agree, and prints native / jindex."""

import argparse
import json
import os
import runpy
import statistics
import subprocess
import sys
from pathlib import Path

import jax

from benchmarks import accesses, assembly, features, lookups, loops, programs, selections, whole
from benchmarks.timing import seconds

# glibc otherwise returns large blocks to the kernel, and page faults swamp the differences.
ALLOCATOR = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_TRIM_THRESHOLD_": "8000000000",
}
OTHERS = ("copy", "numpy", "torch", "checkify")


def groups(all_programs):
    return {
        "eager": accesses.eager(),
        "writes": accesses.writes(),
        "limits": accesses.limits(),
        "vmap": accesses.batched(),
        "masks": selections.masks(),
        "parity": selections.parities(),
        "features": features.features(),
        "assembly": assembly.assemblies(),
        "lookups": lookups.lookups(),
        "loops": loops.loops(),
        "check": loops.checks(),
        "programs": whole.running(all_programs),
        "compile": whole.compiling(all_programs),
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(groups([]))}; default: all")
    parser.add_argument("-k", default="", help="only cases whose name holds this text")
    parser.add_argument("--seconds", type=float, default=0.6, help="time to spend on each case")
    parser.add_argument("--programs", help="a Python file whose PROGRAMS replace the built-in ones")
    parser.add_argument("--json", type=Path, help="also write the results here")
    options = parser.parse_args()
    chosen = runpy.run_path(options.programs)["PROGRAMS"] if options.programs else programs.PROGRAMS
    available, results = groups(chosen), {}
    if unknown := set(options.groups) - set(available):
        parser.error(f"unknown group {min(unknown)}")

    print(
        f"JAX {jax.__version__} on {jax.devices()[0].device_kind}. Times in us, temporaries in KB."
    )
    for group in options.groups or available:
        print(f"\n{group:56}{'ratio':>7}{'native':>10}{'jindex':>10}{'temp':>14}")
        for name, build in available[group]:
            if options.k in name:
                race = build()
                times = seconds(race, options.seconds)
                results.setdefault(group, {})[name] = times
                print(row(name, times, race.temporary_bytes), flush=True)
        if ratios := [t["native"] / t["jindex"] for t in results.get(group, {}).values()]:
            mean = statistics.geometric_mean(ratios)
            print(f"{'geometric mean':56}{mean:7.2f}  worst {min(ratios):.2f}")
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))


def row(name, times, temporary):
    native, ours = times["native"], times["jindex"]
    memory = "/".join(str(temporary[k] // 1024) for k in ("native", "jindex") if k in temporary)
    others = "".join(f"  {other} {times[other] * 1e6:.0f}" for other in OTHERS if other in times)
    return (
        f"{name:56}{native / ours:7.2f}{native * 1e6:10.0f}{ours * 1e6:10.0f}{memory:>14}{others}"
    )


if __name__ == "__main__":
    if ALLOCATOR.items() <= os.environ.items():
        main()
    else:
        sys.exit(subprocess.call([sys.executable, *sys.orig_argv[1:]], env=os.environ | ALLOCATOR))
