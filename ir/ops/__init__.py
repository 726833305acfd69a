"""The operations of the stages level, and the plan of a software pipeline."""
