"""Stage 4: each transfer op as a few lines of `jax.lax`."""
