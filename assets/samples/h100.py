"""Parameters worth trying on an H100, for `matmul` and `attention`. The likeliest comes first.

They follow from counting waves and bytes, and `benchmarks.gpu` times each. A block has its multiprocessor to itself,
so what counts is how evenly the tiles divide among 132, and that the stages fit in 227 KB.
"""


def _gemm(rows, columns, depth, stages, threads=256):
    return {"tile": (rows, columns, depth), "threads": threads, "stages": stages}


WIDE, TALL = _gemm(128, 256, 64, stages=4), _gemm(256, 128, 64, stages=4)
WIDE_AT_ONCE = _gemm(128, 256, 64, stages=3)  # leaves room for the whole result to go out in one piece

GEMMS = {
    # 512 and 2,048 tiles of the shape that reads the fewest bytes for each product.
    (4096, 4096, 4096): [WIDE, WIDE_AT_ONCE, TALL],
    (8192, 8192, 8192): [WIDE, WIDE_AT_ONCE],
    # One wave. Small tiles put 128 multiprocessors to work, and many stages hide the first loads.
    (1024, 1024, 1024): [
        _gemm(128, 64, 64, stages=8),
        _gemm(64, 128, 64, stages=8, threads=128),
        _gemm(128, 64, 128, stages=4),
        _gemm(128, 128, 64, stages=6),
    ],
    # 384 tiles are 2.9 waves, and 512 of 128 x 192 are 3.9.
    (4000, 3000, 2000): [WIDE, WIDE_AT_ONCE, TALL, _gemm(128, 192, 64, stages=5)],
    # The time goes into reading B once, so it takes many multiprocessors, each with many loads in flight.
    (128, 8192, 8192): [
        _gemm(128, 64, 128, stages=4),
        _gemm(128, 64, 64, stages=8),
        _gemm(128, 128, 64, stages=6),
        _gemm(64, 128, 128, stages=4, threads=128),
    ],
    # 16 x 33 tall tiles are exactly 4 waves. The 32 x 17 wide ones would need a fifth.
    (4095, 4097, 4099): [TALL, WIDE],
}

OPTIONS = {(4000, 3000, 2000): [{"row_alignment": 32}, {}, {"row_alignment": 128}]}
"""For `wb.compile`. Rows of 4,000 and 6,000 bytes straddle cache lines, so padded copies of them may pay."""

ATTENTION = [
    {"tile": (128, 128), "threads": 256, "stages": 2},
    {"tile": (128, 64), "threads": 256, "stages": 4},
]
