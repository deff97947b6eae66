"""distilgpt2 with this package's output layer and sampler, each beside PyTorch's own.

It needs the `torch` extra, transformers and psutil, and downloads the model (350 MB) once.
"""

import argparse
import math
import threading
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import psutil
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import fastsoftmax as fs
from fastsoftmax.torch import linear_cross_entropy

MODEL = "distilbert/distilgpt2"
RNG = np.random.default_rng(0)


def torch_loss(hidden, weight, target):
    return torch.nn.functional.cross_entropy(hidden @ weight.T, target)


def torch_sample(logits):
    p, order = logits.softmax(0).sort(descending=True)
    return int(order[p.masked_fill(p.cumsum(0) - p >= 0.9, 0).multinomial(1)])


def our_sample(logits):
    return int(fs.sample(logits.numpy(), top_p=0.9, rng=RNG))


def text_loss(model, tokens, loss):
    """The transformer without its output layer, which the loss applies."""
    hidden = model.transformer(tokens[None, :-1], use_cache=False).last_hidden_state[0]
    return loss(hidden, model.lm_head.weight, tokens[1:])


@torch.no_grad()
def perplexity(model, tokens, loss):
    return f"perplexity {math.exp(text_loss(model, tokens, loss)):.3f}"


def fine_tune(model, tokens, loss, steps):
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-3)
    for _ in range(steps):
        value = text_loss(model, tokens, loss)
        value.backward()
        optimiser.step()
        optimiser.zero_grad()
    return f"last loss {value.item():.4f}"


@torch.no_grad()
def generate(model, tokenizer, sample, count):
    tokens, sampling = tokenizer("The softmax function is").input_ids, 0.0
    for _ in range(count):
        hidden = model.transformer(torch.tensor([tokens]), use_cache=False).last_hidden_state
        logits, start = model.lm_head(hidden[0, -1]), time.perf_counter()
        tokens.append(sample(logits))
        sampling += time.perf_counter() - start
    return f"{1000 * sampling / count:.2f} ms a draw: {tokenizer.decode(tokens)!r}"


def report(name, job, *args):
    """Run a job, and print its time, the most memory that it added, and its result."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    result = job(*args)
    seconds = time.perf_counter() - start
    done.set()
    print(f"  {name:12}{seconds:6.2f} s {(max(sizes) - sizes[0]) / 1e6:5.0f} MB  {result}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", type=Path, help="a file; else some of Python's manual")
    parser.add_argument("--tokens", type=int, default=512, help="at most 1,024")
    parser.add_argument("--steps", type=int, default=3)
    arguments = parser.parse_args()
    text = arguments.text.read_text("utf-8") if arguments.text else topics["types"]

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL).eval()  # no dropout, so the two agree
    weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    length = min(arguments.tokens, model.config.n_positions)
    tokens = torch.tensor(
        tokenizer(" ".join(text.split()), max_length=length, truncation=True).input_ids
    )
    losses = {"PyTorch": torch_loss, "fastsoftmax": linear_cross_entropy}

    # Compile the kernels, or load them, before anything is timed.
    hidden = torch.zeros(len(tokens) - 1, model.config.n_embd)
    linear_cross_entropy(hidden, model.lm_head.weight.detach(), tokens[1:])
    linear_cross_entropy(hidden.requires_grad_(), model.lm_head.weight, tokens[1:])
    our_sample(torch.zeros(model.config.vocab_size))
    perplexity(model, tokens[:2], torch_loss)

    print(f"Scoring {len(tokens)} tokens")
    for name, loss in losses.items():
        report(name, perplexity, model, tokens, loss)
    print(f"{arguments.steps} steps of fine-tuning")
    for name, loss in losses.items():
        report(name, fine_tune, model, tokens, loss, arguments.steps)
        model.load_state_dict(weights)
    print("Sampling with top_p=0.9")
    for name, sample in {"PyTorch": torch_sample, "fastsoftmax": our_sample}.items():
        report(name, generate, model, tokenizer, sample, 12)


if __name__ == "__main__":
    main()
