"""Writes the golden files of the passes named, or of all. Read the diff before you commit it."""

import sys

from tests.golden.pages import PASSES, before_and_after, page, path_of

for name in sys.argv[1:] or PASSES:
    path_of(name).write_text(page(name, *before_and_after(name)), encoding="utf-8")
