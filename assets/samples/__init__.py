"""Small programs to learn from. The tests and benchmarks run them too."""
