"""Harris corner detection in ten stages, scheduled for a GPU or for a CPU."""

from workbench import te


def harris(height=64, width=64, tile=(8, 32), device="gpu"):
    """Returns the schedule and its arguments, for `wb.compile(*harris())`.

    With `device="cpu"`, compile it with `target="c"`.
    """
    image = te.placeholder((height + 4, width + 4), "float32", name="image")

    def stage(name, margin, formula):
        return te.compute((height + margin, width + margin), formula, name=name)

    def slope(at):
        return (at(0, 2) - at(0, 0)) + (at(1, 2) - at(1, 0)) * 2 + (at(2, 2) - at(2, 0))

    def window_sum(name, product):
        v, u = te.reduce_axis((0, 3), "v"), te.reduce_axis((0, 3), "u")
        return stage(name, 0, lambda y, x: te.sum(product[y + v, x + u], axis=[v, u]))

    dx = stage("dx", 2, lambda y, x: slope(lambda i, j: image[y + i, x + j]))
    dy = stage("dy", 2, lambda y, x: slope(lambda i, j: image[y + j, x + i]))
    xx = stage("xx", 2, lambda y, x: dx[y, x] * dx[y, x])
    yy = stage("yy", 2, lambda y, x: dy[y, x] * dy[y, x])
    xy = stage("xy", 2, lambda y, x: dx[y, x] * dy[y, x])
    sums = a, b, c = window_sum("sum_xx", xx), window_sum("sum_yy", yy), window_sum("sum_xy", xy)
    trace = stage("trace", 0, lambda y, x: a[y, x] + b[y, x])
    corners = stage("corners", 0, lambda y, x: a[y, x] * b[y, x] - c[y, x] ** 2 - trace[y, x] ** 2 / 16)

    s = te.create_schedule(corners.op)
    yo, xo, yi, xi = s[corners].tile(*corners.op.axis, *tile)
    for cheap in (xx, yy, xy, trace):
        s[cheap].compute_inline()
    for total in sums:
        for axis in total.op.reduce_axis:
            s[total].unroll(axis)

    if device == "gpu":  # the block fills a shared tile of each slope, then a thread finishes each pixel
        for loop, axis in {yo: "blockIdx.y", xo: "blockIdx.x", yi: "threadIdx.y", xi: "threadIdx.x"}.items():
            s[corners].bind(loop, te.thread_axis(axis))
        for total in sums:
            s[total].compute_at(s[corners], xi)
        for each in (dx, dy):
            s[each].compute_at(s[corners], xo)
            s[each].set_scope("shared")
            _, _, row, column = s[each].tile(*each.op.axis, *tile)
            s[each].bind(row, te.thread_axis("threadIdx.y"))
            s[each].bind(column, te.thread_axis("threadIdx.x"))
    else:  # a core walks down each tile, and keeps three rows of each slope
        s[corners].parallel(yo)
        run, lane = s[corners].split(xi, 8)
        s[corners].vectorize(lane)
        for total in sums:
            s[total].compute_at(s[corners], run)
            s[total].reorder(total.op.axis[0], *total.op.reduce_axis, total.op.axis[1])
            s[total].vectorize(total.op.axis[1])
        for each in (dx, dy):
            s[each].compute_at(s[corners], yi)
            s[each].store_at(s[corners], xo)
            s[each].vectorize(s[each].split(each.op.axis[1], 8)[1])
    return s, [image, corners]
