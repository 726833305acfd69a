"""What to draw, as plain data. The JavaScript in `assets/` only draws it."""
