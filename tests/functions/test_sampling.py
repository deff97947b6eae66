"""`top_k` against a stable sort, and `sample` against exact probabilities."""

import numba
import numpy as np
import pytest
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

from fastsoftmax import sample, top_k

from ..helpers import fenced, peak_bytes, run_code

FILTERS = [
    {},
    {"temperature": 0.6},
    {"top_k": 5},
    {"top_p": 0.8},
    {"top_p": 0.2, "temperature": 3},
    {"min_p": 0.1},
    {"top_k": 12, "top_p": 0.7, "temperature": 2.0},
    {"top_p": 0.9, "min_p": 0.3, "temperature": 1.5},
    {"top_k": 20, "top_p": 0.95, "min_p": 0.05, "temperature": 0.9},
]


def assert_top_k(x, k, rtol, temperature=1.0, where=None):
    z = np.where(True if where is None else where, x.astype(float), -np.inf)
    order = np.argsort(-z, axis=-1, kind="stable")[..., :k]
    log_p, indices = top_k(x, k, temperature=temperature, where=where)
    assert_array_equal(indices, order)
    expected = np.take_along_axis(scipy.special.log_softmax(z / temperature, axis=-1), order, -1)
    assert_allclose(log_p.astype(float), expected, rtol=rtol, atol=rtol)


def exact(logits, temperature=1.0, top_k=None, top_p=1.0, min_p=0.0):
    z = logits.astype(float) / temperature
    if top_k:
        z[z < np.sort(z)[-top_k]] = -np.inf
    p, order = scipy.special.softmax(z), np.argsort(-z, kind="stable")
    p[order[1:][np.cumsum(p[order])[:-1] >= top_p]] = 0
    p[p < min_p * p.max()] = 0
    return p / p.sum()


def assert_follows(logits, p, n=40_000, **options):
    draws = sample(np.broadcast_to(logits, (n, len(logits))), rng=0, **options)
    counts, common = np.bincount(draws, minlength=len(p)), n * p >= 12
    assert not counts[p == 0].any()
    assert counts[common].all()
    observed, expected = (np.r_[a[common], a[~common].sum()] for a in (counts, n * p))
    assert scipy.stats.chisquare(observed[expected > 0], expected[expected > 0]).pvalue > 1e-4


@pytest.mark.parametrize("n", [1, 2, 7, 31, 32, 33, 64, 65, 257, 1000, 50_257])
def test_top_k_is_the_start_of_a_stable_sort(rng, dtype, n):
    x = 3 * rng.normal(size=n)
    few = np.where(rng.random(n) < 0.99, -np.inf, x)
    few[n // 2] = 0
    periodic = x + 100 * (np.arange(n) % 64 == 3)
    rows = [x, x.round(), np.sort(x), -np.sort(x), np.zeros(n), few, periodic]
    for k in {min(k, n) for k in (1, 2, 5, 16, 50, n // 2 + 1, n // 3 + 1, n)}:
        assert_top_k(fenced(np.array(rows, dtype)), k, 20 * np.finfo(dtype).eps, temperature=0.7)


@pytest.mark.parametrize("kind", ["f2", "f4", ">f8", "i2", "u1"])
def test_any_dtype_layout_and_mask(rng, kind):
    x = (20 * rng.random((3, 40, 150))).astype(kind)
    for view in x, np.asfortranarray(x[0]), x[:, -1], x[::-1, ::2, ::-3], x.T, x[0, 0]:
        mask = rng.random(view.shape) < 0.5
        mask[..., 1] = True
        for where in None, mask, np.arange(view.shape[-1]) % 2:
            assert_top_k(view, 3, 1e-3 if kind == "f2" else 1e-6, where=where)
            clean = np.where(True if where is None else where, view.astype(float), -np.inf)
            options = {"top_k": 20, "top_p": 0.9, "rng": 1}
            assert_array_equal(sample(view, where=where, **options), sample(clean, **options))
    assert top_k(x, 1).log_p.dtype == (x.dtype.type if x.dtype.kind == "f" else np.float64)


def test_shapes():
    assert top_k(np.ones((0, 2, 5)), 3).indices.shape == (0, 2, 3)
    assert sample(np.ones((0, 2, 5))).shape == (0, 2)
    assert isinstance(sample([1, 2]), np.integer)


def test_extreme_logits_and_temperatures():
    assert_allclose(top_k([0.0, 50.0], 1).log_p, -np.exp(-50), rtol=1e-14)
    assert top_k([0, np.inf, 1], 2).log_p.tolist() == [0, -np.inf]
    assert sample([0, np.inf, 1], top_p=0.9) == 1
    for scale in 1e38, 1e-40:
        assert_top_k(np.float32([0, scale]), 2, 1e-6, temperature=scale)


@pytest.mark.parametrize("options", FILTERS, ids=str)
@pytest.mark.parametrize("n", [23, 700])
def test_draws_follow_the_exact_probabilities(rng, dtype, n, options):
    logits = (1.5 * rng.normal(size=n)).astype(dtype)
    assert_follows(logits, exact(logits, **options), **options)


def test_filters_keep_what_transformers_keeps(rng):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    warpers = {
        "temperature": lambda value: transformers.TemperatureLogitsWarper(float(value)),
        "top_k": transformers.TopKLogitsWarper,
        "top_p": transformers.TopPLogitsWarper,
        "min_p": transformers.MinPLogitsWarper,
    }
    x = 1.5 * rng.normal(size=300)
    for logits, options in [*((x, options) for options in FILTERS), (x.round(), {"top_k": 9})]:
        scores = torch.tensor(logits[None])
        for name, warper in warpers.items():
            scores = warper(options[name])(None, scores) if name in options else scores
        assert_follows(logits, scores.softmax(-1)[0].numpy(), **options)


def test_top_p_gives_ties_to_the_lower_index():
    assert_follows(np.zeros(600), (np.arange(600) < 300) / 300, top_p=0.5)


@pytest.mark.parametrize("options", [{"top_k": 1}, {"top_p": 0}, {"min_p": 1}], ids=str)
def test_the_most_probable_entry_survives(rng, dtype, options):
    x = rng.normal(size=(50, 3000)).astype(dtype)
    assert_array_equal(sample(x, **options), x.argmax(axis=1))


def test_a_seed_gives_the_same_draws_at_any_thread_count(rng):
    x, threads = rng.normal(size=(301, 2000)), numba.get_num_threads()
    draws = sample(x, top_p=0.5, rng=7)
    numba.set_num_threads(1)
    try:
        assert_array_equal(sample(x, top_p=0.5, rng=np.random.default_rng(7)), draws)
    finally:
        numba.set_num_threads(threads)
    assert (sample(x, rng=rng) != sample(x, rng=rng)).mean() > 0.9


@pytest.mark.parametrize(
    "function", [sample, lambda x: sample(x, top_k=3, top_p=0.5), lambda x: top_k(x, 3)]
)
@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        (70, np.nan, "NaN"),
        (slice(None), np.nan, "NaN"),
        (slice(None), -np.inf, "-inf or masked"),
        ([3, 90], np.inf, "more than once"),
    ],
)
def test_a_row_without_probabilities_is_named(rng, function, place, value, cause):
    x = rng.normal(size=(3, 4, 100))
    x[1, 2, place] = x[2, 0, place] = value
    with pytest.raises(ValueError, match=rf"logits\[1, 2\] .*{cause}"):
        function(x)


def test_masked_entries_may_hold_anything():
    assert sample([np.nan, 0.0, np.inf], where=[False, True, False]) == 1
    with pytest.raises(ValueError, match=r"logits has .* masked"):
        sample([np.nan, 0.0], where=False)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: top_k([1, 2], 3), "k is 3, but there are only 2"),
        (lambda: top_k([1, 2], 0), "k must be at least 1"),
        (lambda: top_k(1.0, 1), "at least one class"),
        (lambda: sample([1, 2], top_k=0), "top_k must be at least 1"),
        (lambda: sample([1, 2], top_p=90), "top_p must be between 0 and 1"),
        (lambda: sample([1, 2], min_p=np.nan), "min_p must be between 0 and 1"),
        (lambda: sample([1, 2], temperature=0), "temperature must be positive"),
        (lambda: sample([1, 2], where=[True] * 3), "does not broadcast"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "filters", [{}, {"top_p": 0.6}, {"top_k": 300, "top_p": 0.9, "min_p": 0.05}]
)
def test_many_draws_follow_each_rows_filtered_distribution(rng, dtype, filters):
    logits = rng.normal(size=(2, 1, 700)).round(1).astype(dtype)
    draws = sample(logits, **filters, rng=0, size=200_000)
    assert draws.shape == (200_000, 2, 1)
    assert np.array_equal(draws[0], sample(logits, **filters, rng=0))
    for row, column in zip(logits[:, 0].astype(float), draws[..., 0].T, strict=True):
        p, order = np.exp(row - row.max()), np.argsort(-row, kind="stable")
        p[row < np.sort(row)[-filters.get("top_k", 700)]] = 0
        p[order[np.cumsum(p[order]) - p[order] >= filters.get("top_p", 1.1) * p.sum()]] = 0
        p[p < filters.get("min_p", 0)] = 0
        counts = np.bincount(column, minlength=700)
        assert not counts[p == 0].any()
        assert scipy.stats.chisquare(counts[p > 0], p[p > 0] / p.sum() * len(column)).pvalue > 1e-3


def test_a_size_of_zero_or_less():
    assert sample(np.zeros((2, 3)), size=0).shape == (0, 2)
    assert sample(np.zeros((0, 3)), size=4).shape == (4, 0)
    with pytest.raises(ValueError, match="size must be at least 0"):
        sample(np.zeros(3), size=-1)


def test_a_share_that_is_reached_exactly_is_reached(dtype):
    for count in range(1, 100):
        assert sample(np.zeros(100, dtype), top_p=count / 100, rng=0, size=3000).max() == count - 1
    for ratio in np.arange(1, 20) / 20:
        assert sample(np.log([1, ratio]).astype(dtype), min_p=ratio, rng=0, size=500).max() == 1


def test_sliced_batches_are_not_copied(rng):
    logits = rng.standard_normal((4, 3, 1, 9, 20_000), np.float32)[:, ::-1, :, :-1]
    where, flat = rng.random((3, 1, 1, 20_000)) < 0.5, logits.reshape(-1, 20_000)
    masks = np.broadcast_to(where, logits.shape).reshape(flat.shape)
    for call in lambda x, w: top_k(x, 5, where=w).indices, lambda x, w: sample(x, where=w, rng=0):
        assert np.array_equal(call(logits, where).ravel(), call(flat, masks).ravel())
        assert peak_bytes(lambda: call(logits, where)) < flat.nbytes / 4  # noqa: B023


def test_many_threads_take_scratch_for_their_own_rows():
    code = """
        import numpy as np
        from fastsoftmax import sample
        from tests.helpers import peak_bytes
        x = np.zeros((256, 50_000), np.float32, "F")
        assert peak_bytes(lambda: sample(x)) < 2.2 * x.nbytes
    """
    run_code(code, NUMBA_NUM_THREADS="64")


def test_inside_njit_draws_from_short_rows_follow_the_softmax(rng, dtype):
    @numba.njit
    def count_draws(logits, rng):
        counts = np.zeros(len(logits))
        for _ in range(20_000):
            counts[sample(logits, temperature=0.8, rng=rng)] += 1
        return counts

    for n in *range(1, 20), 33, 255, 256, 257:
        logits = rng.normal(size=n).astype(dtype)
        logits[1::3] = -np.inf
        expected = 20_000 * scipy.special.softmax(logits.astype(float) / 0.8)
        error = np.abs(count_draws(logits, rng) - expected)
        assert (error <= 5 * np.sqrt(expected) + 2 * (expected > 0)).all()


def test_inside_njit_a_generator_gives_pythons_draws(rng):
    def draw(logits, where, temperature, rng):
        return (
            sample(logits[0], rng=rng),
            sample(logits[1], temperature=temperature, top_k=9, rng=rng, size=5),
            sample(logits, top_p=0.8, where=where, rng=rng),
            sample(logits.T, min_p=0.1, rng=rng, size=3),
        )

    compiled, logits = numba.njit(draw), rng.standard_normal((6, 400), np.float32)
    for temperature in 0.7, 1e-40:
        results = (
            f(logits, logits[0] > 0, temperature, np.random.default_rng(1))
            for f in (compiled, draw)
        )
        for ours, expected in zip(*results, strict=True):
            np.testing.assert_array_equal(ours, expected, strict=True)
    for where, temperature, message in (
        (logits[0] > 9, 1.0, "no probabilities"),
        (logits[0] > 0, 0.0, "temperature"),
    ):
        with pytest.raises(ValueError, match=message):
            compiled(logits, where, temperature, rng)
    with pytest.raises(numba.TypingError, match=r"rng must be a np\.random\.Generator"):
        numba.njit(lambda x: sample(x))(logits)
