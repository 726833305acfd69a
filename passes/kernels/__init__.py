"""The passes that turn loop nests into kernels, for a GPU's threads or for a CPU's cores."""
