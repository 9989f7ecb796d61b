"""Stage 6: the interfaces that users call. None has indexing logic of its own."""
