"""The comparison with other libraries. Each section measures one table of the docs."""

import time

from . import (
    choosing,
    cliffs,
    defaults,
    embedding,
    engine,
    fits,
    kernels,
    limits,
    many_classes,
    optional_paths,
    out_of_core,
    paths,
    real_fits,
    segments,
    training,
)
from .report import publish

# The README's headline figures follow this order too.
SECTIONS = {
    "kernels": ("performance.md", kernels.beside_peers),
    "images": ("performance.md", fits.images),
    "text": ("performance.md", fits.text),
    "small": ("performance.md", fits.small_sets),
    "real": ("performance.md", real_fits.measure),
    "penalties": ("performance.md", real_fits.sweep),
    "cliffs": ("performance.md", cliffs.measure),
    "optional": ("solvers.md", optional_paths.measure),
    "defaults": ("performance.md", defaults.measure),
    "chosen": ("choosing-c.md", choosing.measure),
    "folds": ("choosing-c.md", choosing.side_by_side),
    "l1": ("performance.md", paths.measure),
    "rows": ("performance.md", kernels.beside_onnx),
    "fused": ("performance.md", kernels.fused),
    "segments": ("segments.md", segments.measure),
    "distilgpt2": ("language-models.md", many_classes.distilgpt2),
    "classes": ("language-models.md", many_classes.other_shapes),
    "adam": ("language-models.md", training.skipping_under_adam),
    "training": ("torch.md", training.operations),
    "engine": ("performance.md", engine.measure),
    "choosing": ("performance.md", kernels.choosing),
    "calls": ("performance.md", kernels.short_calls),
    "sweep": ("performance.md", kernels.sweep),
    "resources": ("performance.md", limits.resources),
    "njit": ("embedding.md", embedding.inside_njit),
    "startup": ("embedding.md", embedding.start_up),
    "exp": ("mathematics.md", limits.exp_error),
    "scale": ("out-of-core.md", out_of_core.measure),
}


def measure(only):
    pages = {name: page for name, (page, _) in SECTIONS.items()}
    for name in only or SECTIONS:
        start = time.perf_counter()
        publish(name, SECTIONS[name][1](), pages)
        print(f"({name} took {time.perf_counter() - start:.0f} s)", flush=True)
