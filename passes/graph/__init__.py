"""Passes on a whole graph, from the dialect's functions down to one schedule for each kernel."""
