"""Random integer sets, and their points by brute force."""

import islpy as isl
from hypothesis import strategies as st

small = st.integers(-3, 3)


terms = st.builds("{}i + {}j + {}k + {}".format, small, small, small, small)


constraints = st.one_of(
    terms.map("{} >= 0".format),
    st.builds("({}) mod {} = 1".format, terms, st.integers(2, 4)),
    st.builds("floor(({}) / {}) <= j".format, terms, st.integers(2, 4)),
    st.builds("(exists e : 0 <= 3e - ({}) <= 1)".format, terms),
)


pieces = st.lists(constraints, max_size=3).map(lambda parts: " and ".join(["-4 <= i, j, k <= 5", *parts]))


random_sets = st.lists(pieces, min_size=1, max_size=2).map(
    lambda parts: isl.Set(f"{{ [i, j, k] : ({') or ('.join(parts)}) }}")
)


def enumerated(points):
    found = []
    axes = range(points.dim(isl.dim_type.set))
    points.foreach_point(
        lambda at: found.append([at.get_coordinate_val(isl.dim_type.set, a).to_python() for a in axes])
    )
    return sorted(found)
