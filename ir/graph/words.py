"""Importing this registers every operation that a printed graph, or its host function, can use."""

from workbench.ir.graph import host, nodes, operators, windows

__all__ = ["host", "nodes", "operators", "windows"]
