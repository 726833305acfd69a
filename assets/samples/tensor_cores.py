"""A matrix product and a convolution in `te`, each tensorized for tensor cores by the same schedule."""

from workbench import te
from workbench.te.intrinsics import load_tile, mma, store_tile


def tensorized_matmul(m=256, n=256, k=256, dtype="float16"):
    """Returns the schedule and its arguments, for `wb.compile(*tensorized_matmul(), target="sm_80")`.

    The sizes are multiples of 16.
    """
    A, B = te.placeholder((m, k), dtype, name="A"), te.placeholder((k, n), dtype, name="B")
    r = te.reduce_axis((0, k), name="k")
    C = te.compute((m, n), lambda i, j: te.sum(A[i, r].astype("float32") * B[r, j].astype("float32"), r), name="C")
    s = te.create_schedule(C.op)
    on_tensor_cores(s, A, B, C)
    return s, [A, B, C]


def tensorized_convolution(batch=64, size=4, channels=32, filters=64):
    """3 × 3, padded. At each pixel and tap it is a product of (batch × channels) by (channels × filters)."""
    image = te.placeholder((size, size, batch, channels), "float16", name="image")
    weights = te.placeholder((3, 3, channels, filters), "float16", name="weights")

    def pixel(y, x, n, c):
        inside = te.all(y >= 1, y <= size, x >= 1, x <= size)
        return te.if_then_else(inside, image[y - 1, x - 1, n, c], 0)

    def response(y, x, n, f):
        product = padded[y + dy, x + dx, n, c].astype("float32") * weights[dy, dx, c, f].astype("float32")
        return te.sum(product, [dy, dx, c])

    dy, dx, c = te.reduce_axis((0, 3), "dy"), te.reduce_axis((0, 3), "dx"), te.reduce_axis((0, channels), "c")
    padded = te.compute((size + 2, size + 2, batch, channels), pixel, name="padded")
    out = te.compute((size, size, batch, filters), response, name="out")
    s = te.create_schedule(out.op)
    on_tensor_cores(s, padded, weights, out)
    s[padded].compute_inline()
    return s, [image, weights, out]


def on_tensor_cores(s, left, right, out):
    """Each block makes 64 × 64 of the output's last two axes, and each of its four warps 32 × 32 of that."""
    staged = [s.cache_read(tensor, "shared", [out]) for tensor in (left, right)]
    a, b = (
        s.cache_read(tensor, scope, [out])
        for tensor, scope in zip(staged, ("wmma.matrix_a", "wmma.matrix_b"), strict=True)
    )
    total = s.cache_write(out, "wmma.accumulator")

    *pixels, i, j = s[out].op.axis
    block_i, block_j, i, j = s[out].tile(i, j, 64, 64)
    warp_i, warp_j, i, j = s[out].tile(i, j, 32, 32)
    s[out].bind(block_i, te.thread_axis("blockIdx.y"))
    s[out].bind(block_j, te.thread_axis("blockIdx.x"))
    s[out].bind(warp_i, te.thread_axis("threadIdx.z"))
    s[out].bind(warp_j, te.thread_axis("threadIdx.y"))
    if pixels:
        s[out].bind(s[out].fuse(*pixels), te.thread_axis("blockIdx.z"))
    s[out].tensorize(tiles(s[out], i, j)[2], store_tile())

    s[total].compute_at(s[out], warp_j)
    *pixels, i, j = s[total].op.axis
    *taps, k = s[total].op.reduce_axis
    slab, k = s[total].split(k, 32)
    step, k = s[total].split(k, 16)
    tile_i, tile_j, i, j = tiles(s[total], i, j)
    s[total].reorder(*pixels, *taps, slab, step, tile_i, tile_j, i, j, k)
    s[total].unroll(step)
    s[total].tensorize(i, mma(left.dtype))

    load = load_tile(left.dtype)
    for fragment in (a, b):
        s[fragment].compute_at(s[total], step)
        s[fragment].tensorize(tiles(s[fragment], *fragment.op.axis[-2:])[2], load)
    for tensor in staged:
        s[tensor].compute_at(s[total], slab)
        fetch_together(s[tensor])


def tiles(stage, i, j):
    """Cuts two loops into 16 × 16 tiles. The loops over tiles are unrolled, since registers have no addresses."""
    loops = stage.tile(i, j, 16, 16)
    stage.unroll(loops[0])
    stage.unroll(loops[1])
    return loops


def fetch_together(stage):
    """All 128 threads copy 16 bytes at a time. Rows are padded by 16 bytes, so that `ldmatrix` meets no conflict."""
    rows, columns = stage.op.axis[-2:]
    stage.storage_align(rows, 16, 8)
    pieces, within = stage.split(columns, 8)
    rest = stage.fuse(rows, pieces)
    for axis, count in (("threadIdx.x", 32), ("threadIdx.y", 2), ("threadIdx.z", 2)):
        rest, part = stage.split(rest, count)
        stage.bind(part, te.thread_axis(axis))
    stage.vectorize(within)
