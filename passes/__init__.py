"""IR to IR, one pass a file. `pipeline.py` lists them in order, and `manager.py` runs them."""
