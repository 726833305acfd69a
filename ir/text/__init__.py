"""IR as text. The printer writes the tile language, and one parser reads both it and users' kernels."""

FORMAT_VERSION = 2
