"""Whatever a Dim simplifies to, it has the value that plain integers give."""

import operator
import weakref
from concurrent.futures import ThreadPoolExecutor

from hypothesis import given, settings
from hypothesis import strategies as st

from onnxkiln import symbolic as s

N, M, OFFSET = s.symbol("N"), s.symbol("batch size"), s.symbol("offset", signed=True)
ROW, LANE = s.symbol("row", extent=N), s.symbol("lane", extent=8)

OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (s.floor_div, lambda a, b: a // b if b else 0),
    (s.modulo, lambda a, b: a % b if b else a),
    (s.size_min, min),
    (s.size_max, max),
    (s.less, lambda a, b: int(a < b)),
    (s.equal, lambda a, b: int(a == b)),
]


def trees(*symbols):
    leaves = st.sampled_from(symbols) | st.sampled_from([-3, -1, 0, 1, 2, 3, 4, 8, 12, 32])
    return st.recursive(
        leaves, lambda t: st.tuples(st.sampled_from(OPERATIONS), t, t), max_leaves=9
    )


def build(tree):
    return tree[0][0](build(tree[1]), build(tree[2])) if isinstance(tree, tuple) else tree


def compute(tree, values):
    if isinstance(tree, tuple):
        return tree[0][1](compute(tree[1], values), compute(tree[2], values))
    return tree if isinstance(tree, int) else values[tree.atom]


def check(tree, assignments):
    size = build(tree)
    low, high = s.bounds(size)
    for assignment in assignments:
        values = {symbol.atom: value for symbol, value in assignment.items()}
        assert s.substitute(size, values) == compute(tree, values), (size, assignment)
        assert low <= compute(tree, values) <= high, (size, assignment)


@settings(max_examples=600)
@given(trees(N, M, OFFSET))
def test_sizes_agree_with_integers(tree):
    sizes = (0, 1, 2, 7, 33)
    check(tree, ({N: n, M: m, OFFSET: o} for n in sizes for m in sizes for o in (-9, 0, 5)))


@settings(max_examples=600)
@given(trees(N, ROW, LANE))
def test_indices_agree_with_integers(tree):
    check(tree, ({N: n, ROW: i, LANE: j} for n in (1, 2, 5) for i in range(n) for j in (0, 3, 7)))


@given(trees(N, M, OFFSET))
def test_text_reads_back(tree):
    size = build(tree)
    assert s.parse_size(s.format_size(size)) == size


def test_simplifications_that_shapes_and_loops_rely_on():
    column = s.symbol("column", extent=M)
    assert s.exact_quotient(N * M * 384, N * 32) == 12 * M
    assert ((ROW * M + column) // M, (ROW * M + column) % M) == (ROW, column)
    assert (8 * ROW + LANE) // 32 == ROW // 4
    assert ((N + 1) // 2 + 1) // 2 == (N + 3) // 4
    assert s.size_min(N, 2**63 - 1) == N
    assert s.broadcast_size(N, s.size_min(N, 512)) == N


def test_threads_that_build_equal_sizes_get_equal_ones():
    def build(_):
        return [(s.symbol("raced") * n + 1) // M for n in range(1, 300)]

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(build, range(4))
    assert all(each == first for each in others)


def test_a_size_that_nobody_holds_is_forgotten():
    forgotten = weakref.ref(s.Dim({(s.Symbol("forgotten"),): 3}))
    assert forgotten() is None
