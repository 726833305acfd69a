"""The pass that keeps every access inside its array."""
