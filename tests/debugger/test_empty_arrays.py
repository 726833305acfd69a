import numpy as np
import pytest

import workbench as wb
from workbench import te


@pytest.mark.parametrize("call", ["run", "launch", "verify", "profile", "debug", "specialized"])
@pytest.mark.parametrize(("shape", "size"), [((0, 3), "m"), ((3, 0), "n")])
def test_an_empty_array_for_a_run_time_size_is_said_to_be(call, shape, size):
    x = te.placeholder((te.var("m"), te.var("n")), name="x")
    y = te.compute(x.shape, lambda i, j: x[i, j] * 2, name="y")
    trace = wb.compile(te.create_schedule(y.op), [x, y], target="c")
    with pytest.raises(wb.Error, match=f"`x` is empty.*size `{size}` must be at least 1"):
        getattr(trace, call)(np.zeros(shape, "float32"), np.zeros(shape, "float32"))
