"""From IR to IR. `pipeline.py` lists the passes in order, and `manager.py` runs them.

Each folder of passes is a heading in that list and in the stepper. A pass is a file of its own name, or a package if it
has helpers. `polyhedral/` and `figures/` are libraries, and hold no pass.
"""
