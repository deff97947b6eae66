"""What each optional path of a fit gains: the same real fits, with that path switched off."""

import math

from . import real_data
from .cliffs import time_fit
from .fits import FASHION_MNIST, WORDNET, fashion_mnist, wordnet
from .report import duration, ratio, table

# The data, `C` and `l1_ratio`.
PROBLEMS = {
    "Fashion-MNIST": (lambda: fashion_mnist("float32"), 1, 0),
    "WordNet": (wordnet, 1, 0),
    "WordNet, L1": (wordnet, 0.3, 1),
    "flights": (real_data.flights, 1, 0),
    "flights, L1": (real_data.flights, 1, 1),
    "carriers": (real_data.carriers, 1, 0),
    "diamonds": (real_data.diamonds, 1, 0),
    "digits": (real_data.digits, 1, 0),
    "digits, L1": (real_data.digits, 1, 1),
    "caravan, L1": (real_data.caravan, 0.1, 1),
    "NCI60": (real_data.nci60, 1, 0),
    "NCI60, L1": (real_data.nci60, 1, 1),
    "tissues": (real_data.tissues, 100, 0),
    "tissues, L1": (real_data.tissues, 10, 1),
    "few shots, L1": (real_data.few_shots, 0.03, 1),
    "bigrams, L1": (real_data.bigrams, 10, 1),
    "letters, L1": (real_data.letters, 1, 1),
    "a part of letters, weak L1": (lambda: [part[::20] for part in real_data.letters()], 10, 1),
    "sentences": (real_data.sentences, 1, 0),
    "few shots": (real_data.few_shots, 1, 0),
}


def measure():
    from fastsoftmax._runtime import routes

    if not (WORDNET.exists() and FASHION_MNIST.exists()):
        return "Not measured: it needs Debian's `wordnet-base` and `dataset-fashion-mnist`."
    gains = {path: [] for path in routes.OPTIONAL}
    for name, (make, C, l1_ratio) in PROBLEMS.items():
        X, y = make()
        with routes.force() as taken:
            seconds, _ = time_fit(X, y, C=C, l1_ratio=l1_ratio)
        for path in gains.keys() & taken:
            with routes.force(without=[path]):
                without, _ = time_fit(X, y, C=C, l1_ratio=l1_ratio)
            gains[path].append((without / seconds, name))
            print(
                f"{name}: {duration(seconds)}, and {duration(without)} without {path}", flush=True
            )
    rows = [
        [
            routes.OPTIONAL[path],
            str(len(found)),
            ratio(math.prod(gain for gain, _ in found) ** (1 / len(found))),
            *(f"{ratio(gain)}: {name}" for gain, name in (min(found), max(found))),
        ]
        for path, found in gains.items()
        if found
    ]
    return table(["Path", "Fits that take it", "Mean gain", "Least", "Most"], rows)
