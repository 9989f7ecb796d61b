"""Stage 3: pure functions from a selection to transfer ops. No arrays, no tracing."""
