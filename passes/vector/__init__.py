"""The passes of the vector unit: from labelled loop nests to a list of instructions."""
