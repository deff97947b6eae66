"""A language model's output layer, beside PyTorch and beside bare matrix products."""

import functools
import time
from pydoc_data.topics import topics

import numpy as np

from ..benchmarks.contenders import OURS, n_threads
from ..benchmarks.many_classes import SKIP_BELOW, gradients, token_losses, trained_layer
from ..benchmarks.timing import largest_error
from .limits import allocated
from .report import Section, duration, ratio, table

MODEL, N_TOKENS = "distilbert/distilgpt2", 1024
SHAPES = [
    (4096, 768, 100),
    (4096, 768, 300),
    (4096, 768, 1000),
    (1024, 768, 8000),
    *((n, 896, 151_936) for n in (1, 8, 64)),
]
BLAS, PAUSE = "BLAS", 0.15  # seconds; idle BLAS threads spin for 0.12
AGREEMENT = 1e-3


def last_layer(name=MODEL, n_tokens=N_TOKENS):
    """The last hidden states on some of Python's manual, the next tokens, and the weights."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, tokenizer = (
        kind.from_pretrained(name) for kind in (AutoModelForCausalLM, AutoTokenizer)
    )
    text = " ".join((topics["types"] + topics["specialnames"]).split())
    tokens = tokenizer(text, max_length=n_tokens, truncation=True, return_tensors="pt").input_ids
    with torch.no_grad():
        parts = [model.transformer(part).last_hidden_state[0] for part in tokens.split(N_TOKENS, 1)]
    hidden = torch.cat(parts)[:-1]
    return hidden.numpy(), tokens[0, 1:].numpy(), model.lm_head.weight.detach().numpy()


def _pytorch(X, y, coef, with_gradients, dtype="float32"):
    """Its plain way and its chunked way."""
    import torch
    from torch.nn import functional

    torch.set_num_threads(n_threads())
    y, reduction = torch.from_numpy(y), "mean" if with_gradients else "none"
    X, coef = (
        torch.from_numpy(a).to(getattr(torch, dtype)).requires_grad_(with_gradients)
        for a in (X, coef)
    )

    def plain():
        return functional.cross_entropy(functional.linear(X, coef), y, reduction=reduction)

    def chunked():
        options = torch.nn.LinearCrossEntropyOptions()
        return functional.linear_cross_entropy(X, coef, y, reduction=reduction, options=options)

    def call(way):
        loss = way()
        return (loss.detach(), *torch.autograd.grad(loss, (coef, X))) if with_gradients else loss

    return {way.__name__: functools.partial(call, way) for way in (plain, chunked)}


def _bare_products(X, coef):
    """Into arrays that exist, and with nothing between them."""
    logits, grad_coef, grad_X = np.ones((len(X), len(coef)), X.dtype), coef.copy(), X.copy()

    def call():
        np.matmul(X, coef.T, out=logits)
        np.matmul(logits.T, X, out=grad_coef)
        np.matmul(logits, coef, out=grad_X)

    return call


def race(calls, rounds):
    """Median times, of calls too long to repeat within a turn."""
    samples = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(PAUSE)
            start = time.perf_counter()
            call()
            samples[name].append(time.perf_counter() - start)
    times = {name: float(np.median(seconds)) for name, seconds in samples.items()}
    return times | {"PyTorch": min(times["plain"], times.get("chunked", np.inf))}


def _contenders(job, *layer):
    """Ours and PyTorch's, once their answers agree."""
    calls = {OURS: functools.partial(job, *layer), **_pytorch(*layer, job is gradients)}
    expected = calls["plain"]()
    expected = tuple(map(np.asarray, expected)) if job is gradients else np.asarray(expected)
    if not largest_error(calls[OURS](), expected) < AGREEMENT:
        raise AssertionError("a wrong answer has no speed")
    return calls


def _errors(result, exact):
    """Of `grad_X` and `grad_coef`, relative to their norms."""
    return [
        f"{np.linalg.norm(np.asarray(result[i]) - exact[i]) / np.linalg.norm(exact[i]):.1e}"
        for i in (2, 1)
    ]


def distilgpt2():
    try:
        layer = X, _, coef = last_layer()
    except ImportError:
        return "This table needs PyTorch and transformers."
    exact, skipping = gradients(*layer), functools.partial(gradients, *layer, skip_below=SKIP_BELOW)
    rounded = [part.float() for part in _pytorch(*layer, True, "bfloat16")["plain"]()]
    errors = [
        [f"`skip_below=2**{power}`", *_errors(gradients(*layer, skip_below=2.0**power), exact)]
        for power in (-12, -16, -20)
    ]
    errors.append(["For scale: PyTorch in bfloat16", *_errors(rounded, exact)])

    calls = _contenders(gradients, *layer) | {"skip": skipping, BLAS: _bare_products(X, coef)}
    for_loss = _contenders(token_losses, *layer)
    times, loss_times = race(calls, 3), race(for_loss, 3)
    outputs = X.nbytes + coef.nbytes
    jobs = [
        ("Loss and both gradients", times[OURS], times, allocated(calls[OURS]) - outputs),
        ("The same with `skip_below=2**-16`", times["skip"], times, allocated(skipping) - outputs),
        ("The loss of each token", loss_times[OURS], loss_times, allocated(for_loss[OURS])),
    ]
    rows = [
        [job, duration(seconds), ratio(peers["PyTorch"] / seconds), f"{scratch / 1e6:.0f} MB"]
        for job, seconds, peers, scratch in jobs
    ]
    body = [
        table(["Work", "Time", "Over PyTorch's best", "Scratch"], rows),
        f"The exact gradients run at {times[BLAS] / times[OURS]:.0%} of the speed of three bare "
        "BLAS products.",
        table(["Relative error", "of `grad_X`", "of `grad_coef`"], errors),
    ]
    job = "distilgpt2's output layer: loss and gradients"
    return Section("\n\n".join(body), [(job, "PyTorch", times["PyTorch"] / times[OURS])])


def other_shapes():
    rows = []
    for shape in SHAPES:
        layer, row = trained_layer(*shape), [" x ".join(f"{length:,}" for length in shape)]
        for job in gradients, token_losses:
            try:
                times = race(_contenders(job, *layer), 3 if shape[2] > 8000 else 9)
            except ImportError:
                return "This table needs PyTorch."
            row += [duration(times[OURS]), ratio(times["PyTorch"] / times[OURS])]
        rows.append(row)
    versus = "Over PyTorch's best"
    return table(["Shape", "With both gradients", versus, "The loss alone", versus], rows)
