"""Stage 5: cached, jitted programs, and the rule that autodiff uses to pick a plan."""
