"""The dependence distance between intervals is the one that enumeration finds."""

from itertools import product

from lang.middle.analysis.distance import dependence_distance


def test_the_distance_is_the_first_at_which_the_intervals_share_an_address():
    sizes = (1, 2, 5)
    for gap, stride, source, sink, least in product(range(-9, 10), range(-6, 7), sizes, sizes, (0, 1)):
        starts = {distance: gap + distance * stride for distance in range(least, 20)}
        meetings = [d for d, at in starts.items() if set(range(source)) & set(range(at, at + sink))]
        found = dependence_distance(gap=gap, stride=stride, source_size=source, sink_size=sink, least=least)
        assert found == min(meetings, default=None)
