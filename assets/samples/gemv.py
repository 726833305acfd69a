"""A matrix times a vector. Each element of the matrix is used once, so it goes straight to registers."""

from workbench import tile as T


def gemv(M=64, K=1024, tile=(8, 256), threads=128, dtype="float16"):
    """Each block takes some rows. Its threads keep partial sums apart, and combine them once at the end."""
    rows, depth = tile

    @T.prim_func
    def gemv(A: T.Tensor((M, K), dtype), x: T.Tensor((K,), dtype), y: T.Tensor((M,), dtype)):
        with T.Kernel(T.ceildiv(M, rows), threads=threads) as bx:
            a, v = T.alloc_fragment((rows, depth), dtype), T.alloc_fragment(depth, dtype)
            total = T.alloc_reducer(rows, "float32")
            T.clear(total)
            for k in range(T.ceildiv(K, depth)):
                T.copy(A[bx * rows, k * depth], a)
                T.copy(x[k * depth], v)
                for i, j in T.Parallel(rows, depth):
                    total[i] += T.float32(a[i, j]) * T.float32(v[j])
            T.finalize_reducer(total)
            T.copy(total, y[bx * rows])

    return gemv
