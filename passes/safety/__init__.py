"""The passes that add run-time checks, wherever an index or a divisor cannot be proved to be safe."""
