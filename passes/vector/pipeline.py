"""The vector unit's passes, in order."""

from __future__ import annotations

from workbench.passes.manager import Pass
from workbench.passes.vector.form_program import form_program
from workbench.passes.vector.optimize_pragma import optimize_pragma
from workbench.passes.vector.pad_buffers import pad_buffers
from workbench.passes.vector.select_instructions import select_instructions
from workbench.passes.vector.unroll_outer_loops import unroll_outer_loops

VECTOR_PASSES: tuple[Pass, ...] = (form_program, optimize_pragma, unroll_outer_loops, pad_buffers, select_instructions)
