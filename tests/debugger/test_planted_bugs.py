"""Each bug is a real pass, followed by one wrong change to what it returns. `verify` must blame that pass."""

import functools
import re
from dataclasses import replace

import pytest

import workbench as wb
from tests.debugger.programs import PROGRAMS

WRONG = "a wrong result"

# what the bug is: (program, pass, a pattern in the pass's text, what its first match becomes, what verify must see)
BUGS = {
    # Schedules
    "inlining forgets to bracket a sum": ("sums", "inline_stages", r"\((x\[i, k\] \+ 1\.0)\)", r"\1", WRONG),
    "a split rounds its iterations down": ("sums", "transform_loops", r"ko in range\(5\)", "ko in range(4)", WRONG),
    "a split's guard is off by one": ("blur", "transform_loops", r"xi < 100", "xi <= 100", "bounds"),
    "a sum restarts in every chunk": ("sums", "transform_loops", r"first=ko \* 16 \+ ki", "first=ki", WRONG),
    "a footprint lacks its last row": ("blur", "compute_at", r"y in range\(3\)", "y in range(2)", "uninitialized"),
    "a footprint is rebased one row late": ("blur", "compute_at", r"\(rows\[0, 0\]", "(rows[1, 0]", WRONG),
    "a bound loop loses a thread": ("blur", "bind_loops", r"thread_binding\(32", "thread_binding(31", WRONG),
    "a sum is never cleared": ("sums", "lower_reductions", r"y\[io \* 8 \+ ii\] = 0\.0", "pass", WRONG),
    "the grid is rounded down": ("blur", "form_kernels", r"T\.Kernel\(4,", "T.Kernel(3,", WRONG),
    "blocks race for one row": ("sums", "form_kernels", r"y\[io \* 8 \+ ii\] \+=", "y[ii] +=", "race"),
    "one interior block reads too far": (
        "blur",
        "form_kernels",
        r"\(rows\[0, 0\]",
        "(rows[3 * T.int32(xo == 1 and yo == 2), 0]",
        "bounds",
    ),
    "one interior thread is off": (
        "blur",
        "simplify",
        r"/ 9\.0",
        "/ (8.0 if xo == 2 and yo == 1 and xi == 17 else 9.0)",
        WRONG,
    ),
    "a tightened loop loses its last iteration": ("sums in C", "tighten_loops", r"70 - ko", "69 - ko", WRONG),
    # Tiles
    "clear fills with one": ("ampere", "canonicalize", r"T\.fill\(total, 0\.0\)", "T.fill(total, 1.0)", WRONG),
    "a sum becomes a maximum": ("norm", "canonicalize", r"T\.reduce_sum", "T.reduce_max", WRONG),
    "a swizzle is not one to one": (
        "ampere",
        "infer_layouts",
        r"\(k // 8\) \^ \(j % 8\)",
        "(k // 8) | (j % 8)",
        "refused",
    ),
    "ldmatrix forgets to transpose": ("ampere", "lower_ops", r", transposed=True", "", WRONG),
    "an edge store loses its guard": (
        "transpose",
        "lower_ops",
        r"if (by \* 32 [^:\n]*) < 70:",
        r"if \1 < 96:",
        "bounds",
    ),
    "an mma takes the wrong registers": ("ampere", "lower_ops", r"T\.mma\(a_regs\[i \* 8", "T.mma(a_regs[0 * 8", WRONG),
    "an atomic becomes a plain sum": ("split", "lower_ops", r"T\.atomic\((C\[[^]]*\]), (.*)\)", r"\1 += \2", "race"),
    "the writer's swizzle is wrong": ("ampere", "apply_layouts", r"\^ \(tx // 8 % 4\)", "^ (tx // 4 % 4)", WRONG),
    # Pipelines
    "a wait is for one group too few": ("ampere", "pipeline_loops", r"pending=1", "pending=2", "race"),
    "a prefetch overwrites a live stage": ("ampere", "pipeline_loops", r"a\[\(k \+ 2\) % 3", "a[k % 3", "race"),
    "the prologue is an iteration short": ("ampere", "pipeline_loops", r"k in range\(2\)", "k in range(1)", "race"),
    "the last prefetch is skipped": ("ampere", "pipeline_loops", r"if k \+ 2 < 4", "if k + 2 < 3", WRONG),
    "a consumer never frees its stage": (
        "hopper",
        "specialize_warps",
        r"T\.mbarrier_arrive\(empty.*",
        "pass",
        "deadlock",
    ),
    "a wait's parity never flips": (
        "hopper",
        "specialize_warps",
        r"(wait\(full\[k % 3\]), k // 3 % 2",
        r"\1, 0",
        "deadlock",
    ),
    "the producer does not wait": ("hopper", "specialize_warps", r"T\.mbarrier_wait\(empty.*", "pass", "race"),
    "half the bytes are expected": (
        "hopper",
        "specialize_warps",
        r"(expect\(full\[k % 3\]), 16384",
        r"\1, 8192",
        "race",
    ),
    "TMA and wgmma disagree on a swizzle": (
        "hopper",
        "lower_ops",
        r"a_descriptor=\(16, 1024, 128\)",
        "a_descriptor=(16, 512, 64)",
        WRONG,
    ),
    "nothing waits for wgmma": ("hopper", "overlap_products", r'T\.wait_group\("wgmma"\)', "pass", "race"),
    # Loops, memory and addresses
    "a remainder is dropped": ("tiles", "simplify", r"q\[\(([^]]*)\) % 64\]", r"q[\1]", "bounds"),
    "a division is done in half precision": (
        "blur",
        "simplify",
        r"= (\(rows.*) / 9\.0",
        r"= T.float32(T.float16(\1) / 9.0)",
        WRONG,
    ),
    "a vector starts at an odd element": (
        "norm",
        "vectorize",
        r"weight\[tx % 64 \* 4:",
        "weight[tx % 64 * 3:",
        "alignment",
    ),
    "two live tiles share their bytes": ("tiles", "plan_memory", r"offset=[1-9]\d*", "offset=0", "uninitialized"),
    "a barrier is dropped": ("transpose", "insert_barriers", r"T\.sync_threads\(\)", "pass", "race"),
    "a loop-carried barrier is dropped": ("tiles", "insert_barriers", r"T\.sync_threads\(\)", "pass", "race"),
    "a barrier is put under a condition": (
        "norm",
        "insert_barriers",
        r"T\.sync_threads\(\)",
        "if tx < 64: T.sync_threads()",
        "barrier",
    ),
    "a row stride is the output's": ("blur", "flatten", r"\+ y \* 102", "+ y * 100", WRONG),
    "a hoisted offset loses a term": ("blur", "name_offsets", r"image_base = yo \* 816 \+ ", "image_base = ", WRONG),
    # Graphs and the vector unit
    "a batch norm's shift is dropped": (
        "network",
        "fold_batch_norms",
        r"dt_add\(stem, norm_shift",
        "dt_add(stem, stem",
        WRONG,
    ),
    "a filter's axes are swapped": ("network", "choose_layouts", r"\(2, 3, 1, 0\)", "(3, 2, 1, 0)", WRONG),
    "a mask starts a lane late": (
        "vector",
        "select_instructions",
        r"T\.set_mask\(5, 5\)",
        "T.set_mask(6, 4)",
        "uninitialized",
    ),
}


@functools.cache
def correct(program):
    build, target = PROGRAMS[program]
    return wb.compile(*build(), target=target)


def with_bug(trace, name, pattern, replacement):
    def spoiled(real):
        def run(module):
            text, count = re.subn(pattern, replacement, str(real(module)), count=1)
            assert count, f"{name} no longer prints {pattern}"
            return wb.parse(text)

        return replace(real, function=run)

    passes = [spoiled(each) if each.name == name else each for each in trace.passes]
    try:
        return wb.compile(trace[0].ir, target=trace.target, passes=passes)
    except wb.Error as error:  # a later pass may well refuse the spoiled program
        return error.trace


@pytest.mark.parametrize("bug", BUGS)
def test_verify_blames_the_pass_with_the_bug(bug):
    program, name, pattern, replacement, symptom = BUGS[bug]
    verdict = with_bug(correct(program), name, pattern, replacement).verify(launch=False)
    assert verdict.first_bad == name, verdict
    seen = WRONG if verdict.mismatch else "refused" if verdict.failure.crash else verdict.fault.kind
    assert seen == symptom, verdict
