"""A tile operator reads all its inputs before it writes, as NumPy does, wherever its output lies."""

import numpy as np
import pytest

import workbench as wb
from tests.support import assert_close, check_every_snapshot, check_launch, kernel, needs_gpu
from workbench import tile as T

X = np.random.default_rng(0).integers(0, 4, (16, 16)).astype(np.float32)
SHIFT = np.int32([3])
ARRAYS = {"x": "(16, 16)", "shift": "1, 'int32'", "y": "(16, 16)"}


@T.register("doubled")
class Doubled(T.Elementwise):
    src: T.Region = T.operand(T.Mask.READ)
    dst: T.Region = T.operand(T.Mask.WRITE)

    def reference(self, src):
        return src * 2

    def element(self, offsets):
        return T.assign(self.dst, offsets, T.element(self.src, offsets) * 2)


def with_part(where, values):
    result = X.copy()
    result[where] = values
    return result


OPERATORS = {
    "T.copy(s[0:12, :], s[3:15, :])": with_part(np.s_[3:15], X[:12]),
    "T.copy(s[0:12, :], s[n:n + 12, :])": with_part(np.s_[3:15], X[:12]),
    "T.copy(s[:, n:n + 12], s[:, 0:12])": with_part(np.s_[:, :12], X[:, 3:15]),
    "T.copy(s[n:n + 16, :], s, fill=9)": np.concatenate([X[3:], np.full((3, 16), 9, np.float32)]),
    "T.copy(s[2, :], s[:, 5])": with_part(np.s_[:, 5], X[2]),
    "T.copy(x[T.cast(s[0, 1], 'int32'), 0], s)": np.pad(X[int(X[0, 1]) :], ((0, int(X[0, 1])), (0, 0))),
    "T.fill(s, s[0, 0] + 1)": np.full_like(X, X[0, 0] + 1),
    "T.doubled(s[0:12, :], s[n:n + 12, :])": with_part(np.s_[3:15], X[:12] * 2),
    "T.atomic_add(s[n:n + 12, :], s[0:12, :])": with_part(np.s_[3:15], X[3:15] + X[:12]),
    "T.atomic_add(s, s)": X * 2,
    "T.cumsum(s[0:12, :], s[n:n + 12, :])": with_part(np.s_[3:15], X[:12].cumsum(0)),
    "T.gemm(s, s, s)": X + X @ X,
    "T.gemm(x, s, s, clear_accum=True)": X @ X,
    "T.gemm(s, x, s, transpose_A=True, clear_accum=n > 0)": X.T @ X,
    "T.gemm(s[0:8, :], x, s[n:n + 8, :], clear_accum=True)": with_part(np.s_[3:11], X[:8] @ X),
    "T.reduce_sum(x[T.cast(s[0, 1], 'int32'):T.cast(s[0, 1], 'int32') + 4, :], s[0, :], dim=0)": with_part(
        0, X[int(X[0, 1]) :][:4].sum(0)
    ),
}
PLACES = {
    "shared": ('s = T.alloc_shared((16, 16), "float32")', "T.copy(s, y)", "sm_90"),
    "fragment": ('s = T.alloc_fragment((16, 16), "float32")', "T.copy(s, y)", "sm_75"),
    "global": ("s = y", "", "sm_80"),
    "on a CPU": ('s = T.alloc_shared((16, 16), "float32")', "T.copy(s, y)", "c"),
}
CASES = [(line, place) for line in OPERATORS for place in PLACES if not ("atomic" in line and place == "fragment")]


def compiled(line, place):
    opening, closing, target = PLACES[place]
    body = f"{opening}\nn = shift[0]\nT.copy(x, s)\n{line}\n{closing}"
    return wb.compile(kernel(ARRAYS, body, "1, threads=32"), target=target)


@pytest.mark.parametrize(("line", "place"), CASES)
def test_the_first_snapshot_and_the_last_give_what_numpy_does(line, place):
    assert X[0, 1] > 0
    trace = compiled(line, place)
    for snapshot in (trace[0], trace[-1]):
        y = np.zeros_like(X)
        snapshot.run(X, SHIFT, y)
        assert_close(y, OPERATORS[line], context=snapshot.name)


@pytest.mark.parametrize("line", [line for line in OPERATORS if line.startswith(("T.copy", "T.fill", "T.doubled"))])
def test_a_threads_own_array_is_read_before_it_is_written_too(line):
    body = f's = T.alloc_local((16, 16), "float32")\nn = shift[0]\nT.copy(x, s)\n{line}\nT.copy(s, y)'
    check_every_snapshot(wb.compile(kernel(ARRAYS, body, "1, threads=4")), [X, SHIFT], OPERATORS[line])


def test_only_operands_that_may_overlap_go_through_a_copy():
    shift = "T.copy(s[0:12, :], s[n:n + 12, :])"
    trace = compiled(shift, "shared")
    assert "so it works through a copy" in " ".join(map(str, trace["canonicalize"].remarks))
    check_every_snapshot(trace, [X, SHIFT], OPERATORS[shift])
    for line in ("T.copy(s[0:8, :], s[8:16, :])", "T.doubled(s, s)"):
        assert "fragment" not in compiled(line, "shared")["canonicalize"].text


@pytest.mark.parametrize("line", ["T.copy(s[0:12, :], s[n:n + 12, :])", "T.gemm(s, s, s)"])
def test_the_c_and_the_cuda_agree(line, emulated_gpu):
    for place in ("on a CPU", "global"):
        check_launch(compiled(line, place), [X, SHIFT], OPERATORS[line])


@needs_gpu
@pytest.mark.parametrize("line", OPERATORS)
def test_a_gpu_gives_what_numpy_does(line):
    check_launch(compiled(line, "global"), [X, SHIFT], OPERATORS[line])


def test_a_reduction_into_its_own_tile_is_refused():
    with pytest.raises(wb.Error, match="two different tiles"):
        compiled("T.reduce_sum(s, s[0, :], dim=0)", "shared")
