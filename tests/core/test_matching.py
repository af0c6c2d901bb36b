from itertools import combinations, pairwise, product

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import maximum_bipartite_matching

from misstep.core.matching import longest_common_subsequence, maximum_matching, ordered_matching

graphs = st.lists(st.sets(st.integers(0, 5)).map(sorted), min_size=1, max_size=5)
seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def assert_valid(pairs, fits):
    assert len(set(pairs.values())) == len(pairs)
    assert all(right in fits[left] for left, right in pairs.items())


@seeded
@given(graphs)
def test_the_matching_is_as_large_as_scipys(fits):
    matrix = csr_matrix(np.array([[right in row for right in range(6)] for row in fits]))
    pairs = maximum_matching(fits, longest_common_subsequence(fits))
    assert_valid(pairs, fits)
    assert len(pairs) == (maximum_bipartite_matching(matrix) >= 0).sum()


@seeded
@given(graphs)
def test_the_alignment_is_the_longest_that_keeps_order(fits):
    pairs = longest_common_subsequence(fits)
    assert_valid(pairs, fits)
    assert all(pairs[a] < pairs[b] for a, b in pairwise(sorted(pairs)))
    longer = (product(*rows) for rows in combinations(fits, len(pairs) + 1))
    assert not any(all(a < b for a, b in pairwise(p)) for picks in longer for p in picks)


@seeded
@given(graphs, st.data())
def test_an_ordered_matching_is_found_whenever_one_exists(fits, data):
    after = [data.draw(st.sets(st.integers(0, n - 1))) if n else set() for n in range(len(fits))]

    def allowed(picks):
        in_order = all(picks[e] < picks[n] for n, earlier in enumerate(after) for e in earlier)
        return in_order and len(set(picks)) == len(picks)

    pairs = ordered_matching(fits, after)
    assert (pairs is not None) == any(map(allowed, product(*fits)))
    assert pairs is None or allowed(list(pairs.values()))
