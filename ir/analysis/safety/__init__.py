"""Does every access stay inside its array? The pass `check_bounds` and the launch of C both ask."""
