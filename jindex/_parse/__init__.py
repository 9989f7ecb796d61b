"""Stage 1: a Python index becomes a static, hashable structure plus its operands."""
