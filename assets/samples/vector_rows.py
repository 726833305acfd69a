"""For the vector unit: repeat each number along a row, and add 1. Rows of 5 do not fill a 32-byte block."""

from workbench import tile as T


def vector_rows(rows=32, width=5):
    """Returns the program, for `wb.compile(vector_rows(), target="vector")`."""

    @T.prim_func
    def repeat_rows(X: T.Tensor((rows,), "float16"), Y: T.Tensor((rows * width,), "float16")):
        B = T.alloc_ub((rows,), "float16")
        A = T.alloc_ub((rows * width,), "float16")
        C = T.alloc_ub((rows * width,), "float16")
        with T.pragma("dma_copy"):
            for i in range(rows):
                B[i] = X[i]
        with T.pragma("dma_copy"):
            for i in range(rows):
                for j in range(width):
                    A[i * width + j] = B[i]
        with T.pragma("vec_single_adds"):
            for k in range(rows * width):
                C[k] = A[k] + 1.0
        with T.pragma("dma_copy"):
            for k in range(rows * width):
                Y[k] = C[k]

    return repeat_rows
