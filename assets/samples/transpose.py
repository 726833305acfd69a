"""A transpose through shared memory, so that both the reads and the writes of global memory are contiguous."""

from workbench import tile as T


def transpose(M=128, N=96, side=32):
    @T.prim_func
    def transpose(X: T.Tensor((M, N), "float32"), Y: T.Tensor((N, M), "float32")):
        with T.Kernel(T.ceildiv(N, side), T.ceildiv(M, side), threads=128) as (bx, by):
            tile = T.alloc_shared((side, side), "float32")
            turned = T.alloc_fragment((side, side), "float32")
            T.copy(X[by * side, bx * side], tile)
            for i, j in T.Parallel(side, side):
                turned[i, j] = tile[j, i]
            T.copy(turned, Y[bx * side, by * side])

    return transpose
