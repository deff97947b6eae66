"""A linear probe on a real encoder: which package of Python's library is a docstring from?

It needs PyTorch, transformers and SciPy, and downloads all-MiniLM-L6-v2 (90 MB) once.
"""

import argparse
import ast
import tempfile
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from transformers import AutoModel, AutoTokenizer

import fastsoftmax as fs

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
PACKAGES = "asyncio", "email", "http", "importlib", "logging", "multiprocessing", "unittest", "xml"


def docstrings():
    """Each distinct one, with its package."""
    library, found = Path(ast.__file__).parent, {}
    for package in PACKAGES:
        for file in sorted((library / package).rglob("*.py")):
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
                    found[ast.get_docstring(node)] = package
    return list(found.items())


class Encoder:
    def __init__(self):
        self.tokenizer = AutoTokenizer.from_pretrained(ENCODER)
        self.network = AutoModel.from_pretrained(ENCODER).eval()

    @torch.inference_mode()
    def __call__(self, texts):
        """A float32 unit vector for each text: the direction of its tokens' mean."""
        sums = []
        for start in range(0, len(texts), 64):
            batch = self.tokenizer(
                texts[start : start + 64],
                padding=True,
                truncation=True,
                max_length=48,
                return_tensors="pt",
            )
            states = self.network(**batch).last_hidden_state
            sums.append((states * batch.attention_mask[..., None]).sum(dim=1))
        return torch.nn.functional.normalize(torch.cat(sums)).numpy()


def log_loss(model, X, y, temperature=1.0):
    labels = np.searchsorted(model.classes, y)
    return fs.cross_entropy(model.decision_function(X) / temperature, labels)


def calibrated(model, X, y):
    """With its logits divided by the temperature that suits these held-out rows best."""
    best = minimize_scalar(lambda t: log_loss(model, X, y, t), bounds=(0.1, 10)).x
    return fs.Model(model.coef / best, model.intercept / best, model.classes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, help="use only so many docstrings")
    pairs = docstrings()
    order = np.random.default_rng(0).permutation(len(pairs))[: parser.parse_args().rows]
    encode = Encoder()
    X, y = encode([pairs[i][0] for i in order]), np.array([pairs[i][1] for i in order])
    train, held_out, test = np.split(np.arange(len(y)), [len(y) * 6 // 10, len(y) * 8 // 10])

    model = fs.fit_cv(X[train], y[train], folds=3).model
    print(f"{len(train)} rows, C={model.C:.3g}: accuracy {model.score(X[test], y[test]):.3f}")

    served = calibrated(model, X[held_out], y[held_out])
    for name, each in ("as fitted", model), ("calibrated", served):
        confidence = each.predict_proba(X[test]).max(axis=1).mean()
        print(
            f"{name}: log loss {log_loss(each, X[test], y[test]):.3f}, confidence {confidence:.3f}"
        )

    with tempfile.TemporaryDirectory() as folder:
        served.save(Path(folder, "probe.npz"))
        served = fs.Model.load(Path(folder, "probe.npz"))
    for text in "Parse the headers of a MIME message.", "Schedule a coroutine on the event loop.":
        print(text, "->", served.predict(encode([text]))[0])


if __name__ == "__main__":
    main()
