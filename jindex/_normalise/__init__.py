"""Stage 2: one form says what is selected, for reads, writes, chains and views."""
