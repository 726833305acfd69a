"""A 3 × 3 box blur in two stages, scheduled for a GPU."""

from workbench import te


def blur(height=64, width=64, tile=(8, 32)):
    """Returns the schedule and its arguments, for `wb.compile(*blur())`."""
    image = te.placeholder((height + 2, width + 2), "float32", name="image")
    rows = te.compute((height + 2, width), lambda y, x: image[y, x] + image[y, x + 1] + image[y, x + 2], name="rows")
    blur = te.compute((height, width), lambda y, x: (rows[y, x] + rows[y + 1, x] + rows[y + 2, x]) / 9, name="blur")

    s = te.create_schedule(blur.op)
    yo, xo, _, xi = s[blur].tile(*blur.op.axis, *tile)
    s[blur].bind(yo, te.thread_axis("blockIdx.y"))
    s[blur].bind(xo, te.thread_axis("blockIdx.x"))
    s[blur].bind(xi, te.thread_axis("threadIdx.x"))
    s[rows].compute_at(s[blur], xi)
    return s, [image, blur]
