"""The cost rules pick the plans they are meant to, at the sizes where they apply."""
