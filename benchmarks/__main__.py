"""Every module here that has `measurements()` is a benchmark. It yields rows for the table."""

import importlib
import pkgutil
import sys

import benchmarks

for name in sys.argv[1:] or [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]:
    module = None if name.startswith("_") else importlib.import_module(f"benchmarks.{name}")
    if hasattr(module, "measurements"):
        print(f"\n| {name} | measured | target |\n| --- | --- | --- |")
        for row in module.measurements():
            print(row, flush=True)
