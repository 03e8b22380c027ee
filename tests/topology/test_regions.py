from hypothesis import assume, given
from hypothesis import strategies as st

from topology.placement import Communicator, Shape
from topology.regions import node_counts_to_search, regions_between


def test_a_range_is_searched_at_few_counts_of_which_most_are_no_power_of_two():
    assert node_counts_to_search(2, 16) == [2, 3, 6, 11, 16]
    assert node_counts_to_search(7, 7) == [7]
    assert len(node_counts_to_search(2, 1024)) == 11


@given(st.sets(st.integers(1, 70), min_size=1, max_size=4), st.sets(st.integers(1, 9), min_size=1))
def test_every_layout_between_the_searched_ones_is_in_one_region(node_counts, ppns):
    assume(max(node_counts) > 1 < max(ppns) or min(node_counts) > 1)
    searched = [Shape(n, p) for n in node_counts for p in ppns if n * p > 1]
    regions = regions_between(searched)
    between = [Shape(n, p) for region in regions for n in region.nodes for p in region.ppns]
    nodes, ranks_per_node = (range(min(each), max(each) + 1) for each in (node_counts, ppns))
    everything = [Shape(n, p) for n in nodes for p in ranks_per_node if n * p > 1]
    assert sorted(searched + between) == everything
    for region in regions:
        assert region.neighbours and set(region.neighbours) <= set(searched)
        assert region.check.nodes in region.nodes and region.check.ppn in region.ppns
        assert len(region.nodes) == 1 or all(n.bit_count() > 1 for n in region.nodes)


def test_communicators_elsewhere_share_no_rank_and_keep_nodes_whole():
    communicator = Communicator(Shape(3, 2), Shape(7, 2), is_elsewhere=True)
    blocks = {tuple(communicator.members(rank)) for rank in range(14)} - {()}
    assert blocks == {(6, 7, 8, 9, 10, 11), (12, 13, 0, 1, 2, 3)}


SHAPES = st.sets(st.builds(Shape, st.integers(1, 12), st.integers(1, 4)), min_size=1, max_size=6)


@given(SHAPES, SHAPES)
def test_searching_more_layouts_leaves_none_uncovered(searched, more):
    def covered(shapes):
        regions = regions_between(shapes)
        assert all(region.neighbours for region in regions)
        return shapes | {Shape(n, p) for r in regions for n in r.nodes for p in r.ppns}

    assert covered(searched) <= covered(searched | more)
