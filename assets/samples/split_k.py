"""A matrix product whose K is shared among blocks, for when C has too few tiles to keep a GPU busy."""

from workbench import tile as T


def split_k(M=128, N=128, K=512, splits=4, tile=(64, 64, 32), threads=128):
    """Adds A @ B to C. Each block multiplies its own stretch of K, and adds its tile to C atomically."""
    rows, columns, depth = tile
    iterations = T.ceildiv(T.ceildiv(K, depth), splits)

    @T.prim_func
    def split_k(A: T.Tensor((M, K), "float16"), B: T.Tensor((K, N), "float16"), C: T.Tensor((M, N), "float32")):
        with T.Kernel(T.ceildiv(N, columns), T.ceildiv(M, rows), splits, threads=threads) as (bx, by, split):
            a, b = T.alloc_shared((rows, depth), "float16"), T.alloc_shared((depth, columns), "float16")
            part = T.alloc_fragment((rows, columns), "float32")
            T.clear(part)
            for k in T.Pipelined(iterations, num_stages=2):
                T.copy(A[by * rows, (split * iterations + k) * depth], a)
                T.copy(B[(split * iterations + k) * depth, bx * columns], b)
                T.gemm(a, b, part)
            T.atomic_add(C[by * rows, bx * columns], part)

    return split_k
