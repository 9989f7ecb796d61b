"""jindex beside native JAX. Run `python -m benchmarks --help`."""
