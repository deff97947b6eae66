"""The PyTorch operations as a trainer of language models uses them, beside PyTorch's own."""

import functools
import importlib.util

import numpy as np

from ..benchmarks.contenders import OURS, n_threads
from ..benchmarks.many_classes import trained_layer
from ..benchmarks.timing import largest_error, median_times
from .limits import allocated
from .many_classes import AGREEMENT, last_layer, race
from .report import duration, ratio, table

TEACHER = "openai-community/gpt2"
BFLOAT16_SHAPE = 128, 768, 8000  # without the instructions, PyTorch takes seconds even for this
BFLOAT16_AGREEMENT = 0.2  # PyTorch rounds its logits
N_STEPS, STEP_TOKENS, LEARNING_RATE = 32, 256, 1e-4


def _needs_pytorch(section):
    @functools.wraps(section)
    def measure():
        if not all(map(importlib.util.find_spec, ["torch", "transformers"])):
            return "This table needs PyTorch and transformers."
        import torch

        import fastsoftmax.torch

        torch.set_num_threads(n_threads())
        return section(torch, fastsoftmax.torch)

    return measure


def _added_memory(call):
    """The peak of PyTorch's allocations during a call, plus that of NumPy's."""
    from torch.profiler import profile

    with profile(profile_memory=True) as record:
        scratch = allocated(call)
    changes = [e for e in record.profiler.kineto_results.events() if e.name() == "[memory]"]
    sizes = [change.nbytes() for change in sorted(changes, key=lambda e: e.start_ns())]
    return f"{(scratch + np.cumsum(sizes).max(initial=0)) / 1e6:,.0f} MB"


def _row(name, calls, agreement=AGREEMENT, rounds=3):
    """`calls` has ours, PyTorch's plain way and perhaps its chunked one."""
    results = (tuple(part.detach().float().numpy() for part in calls[k]()) for k in (OURS, "plain"))
    if not largest_error(*results) < agreement:
        raise AssertionError("a wrong answer has no speed")
    times = race(calls, rounds)
    memory = [_added_memory(calls[k]) for k in (OURS, "plain")]
    return [name, duration(times[OURS]), ratio(times["PyTorch"] / times[OURS]), *memory]


def _bfloat16_losses(torch, ft, shape, reduction, with_gradients):
    X, y, coef = map(torch.from_numpy, trained_layer(*shape))
    layer = [tensor.bfloat16().requires_grad_(with_gradients) for tensor in (X, coef)]
    upstream = torch.linspace(-1, 1, len(y)) if reduction == "none" else torch.tensor(1.0)
    functional, chunks = torch.nn.functional, torch.nn.LinearCrossEntropyOptions()
    ways = {
        OURS: ft.linear_cross_entropy,
        "plain": lambda x, w, y, **how: functional.cross_entropy(functional.linear(x, w), y, **how),
        "chunked": functools.partial(functional.linear_cross_entropy, options=chunks),
    }

    def call(way):
        loss = way(*layer, y, reduction=reduction)
        return (loss, *torch.autograd.grad(loss, layer, upstream)) if with_gradients else (loss,)

    return {name: functools.partial(call, way) for name, way in ways.items()}


@_needs_pytorch
def operations(torch, ft):
    X, y, coef = map(torch.from_numpy, last_layer())
    teacher = [torch.from_numpy(array) for array in last_layer(TEACHER)[::2]]
    student = [tensor.detach().requires_grad_() for tensor in (X, coef)]

    def plain_scores():
        logits = X @ coef.T
        log_p = logits.log_softmax(1)
        entropy = -(log_p.exp() * log_p).sum(1)
        chosen = log_p.gather(1, y[:, None])[:, 0]
        return chosen, entropy, logits[:, 0] - log_p[:, 0], logits.argmax(1)

    def plain_divergence(*tensors):
        log_s, log_t = ((x @ w.T).log_softmax(1) for x, w in (tensors[:2], tensors[2:]))
        return torch.nn.functional.kl_div(log_s, log_t, reduction="batchmean", log_target=True)

    def distil(way):
        loss = way(*student, *teacher)
        return loss, *torch.autograd.grad(loss, student)

    scores = {OURS: lambda: ft.linear_scores(X, coef, y), "plain": plain_scores}
    divergences = {
        OURS: lambda: distil(ft.linear_kl_div),
        "plain": lambda: distil(plain_divergence),
    }
    rows = [
        _row("`linear_scores` of distilgpt2, without gradients", scores),
        _row("`linear_kl_div` from gpt2 to distilgpt2, with gradients", divergences),
    ]
    for work, *case in [
        ("with gradients", "mean", True),
        ("alone", "mean", False),
        ("with a signed gradient for each row", "none", True),
    ]:
        calls = _bfloat16_losses(torch, ft, BFLOAT16_SHAPE, *case)
        rows.append(_row(f"A bfloat16 loss {work}", calls, BFLOAT16_AGREEMENT, rounds=1))
    few, many = (
        _added_memory(_bfloat16_losses(torch, ft, (n, 896, 151_936), "mean", True)[OURS])
        for n in (128, 1024)
    )

    alone = functools.partial(ft.linear_cross_entropy, X, coef, y, reduction="none")
    scoring, loss = median_times({"scores": scores[OURS], "loss": alone}, rounds=5).values()
    logits, labels = torch.randn(32, 10, requires_grad=True), torch.arange(32) % 10
    losses = ft.cross_entropy, torch.nn.functional.cross_entropy
    ours, theirs = median_times(
        {f: lambda f=f: f(logits, labels).backward() for f in losses}
    ).values()
    header = ["Work", "Time", "Over PyTorch's best", "Peak memory", "Of PyTorch's plain way"]
    return (
        f"{table(header, rows)}\n\nA bfloat16 head of 151,936 x 896, whose gradient is 272 MB, "
        f"peaks at {few} on 128 tokens and {many} on 1,024. `linear_scores` takes "
        f"{ratio(scoring / loss)} the time of the loss alone. `cross_entropy` and its backward "
        f"pass on 32 x 10 logits take {duration(ours)}, at {ratio(theirs / ours)} PyTorch's speed."
    )


@_needs_pytorch
def skipping_under_adam(torch, ft):
    """Fine-tune distilgpt2's output layer alone, with and without `skip_below`."""
    X, y, start = map(torch.from_numpy, last_layer(n_tokens=(N_STEPS + 5) * STEP_TOKENS))
    n_training = N_STEPS * STEP_TOKENS
    batches = list(zip(*(rows[:n_training].split(STEP_TOKENS) for rows in (X, y)), strict=True))

    def held_out(coef):
        return f"{ft.linear_cross_entropy(X[n_training:], coef.detach(), y[n_training:]):.4f}"

    def train(skip_below):
        coef = start.clone().requires_grad_()
        optimiser = torch.optim.Adam([coef], LEARNING_RATE, fused=True)
        first = None
        for hidden, target in batches:
            optimiser.zero_grad()
            ft.linear_cross_entropy(hidden, coef, target, skip_below=skip_below).backward()
            first = coef.grad if first is None else first
            optimiser.step()
        return first.double(), coef.detach() - start, held_out(coef)

    exact, rows = train(0.0), [["Before training", "", "", held_out(start)]]
    rows.append(["Exact gradients", "", "", exact[2]])
    for power in -20, -16, -12:
        *ours, loss = train(2.0**power)
        pairs = zip(ours, exact[:2], strict=True)
        errors = (np.nanmedian((a - b).norm(dim=1) / b.norm(dim=1)) for a, b in pairs)
        rows.append([f"`skip_below=2**{power}`", *(f"{error:.1%}" for error in errors), loss])
    header = ["", "Error of the first gradient", "Error of the whole update", "Held-out loss"]
    return table(header, rows)
