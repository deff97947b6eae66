"""Measurements as Markdown and as a chart."""

import importlib.metadata
import sys
from pathlib import Path

from ..benchmarks.contenders import n_threads

DOCS = Path(__file__).parents[2] / "docs"
LIBRARIES = {
    "numba": "Numba",
    "numpy": "NumPy",
    "scipy": "SciPy",
    "scikit-learn": "scikit-learn",
    "torch": "PyTorch",
    "jax": "JAX",
    "onnxruntime": "ONNX Runtime",
    "dask": "Dask",
}


def cpu():
    import llvmlite.binding
    from asv.machine import Machine

    from fastsoftmax._simd.target import REGISTER_BYTES

    name, model = Machine.get_defaults()["cpu"], llvmlite.binding.get_host_cpu_name()
    return f"{name} ({model}, {8 * REGISTER_BYTES}-bit vectors), {n_threads()} threads"


def provenance():
    """The machine, and the libraries that this run has used."""
    installed = {d.name.lower(): d.version for d in importlib.metadata.distributions()}
    used = [name for name in LIBRARIES if name.replace("scikit-learn", "sklearn") in sys.modules]
    return f"Measured on {cpu()}, with {', '.join(f'{LIBRARIES[n]} {installed[n]}' for n in used)}."


def duration(seconds):
    scale, unit = next(
        (s, u) for s, u in [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (0, "ns")] if seconds >= s
    )
    return f"{float(f'{seconds / (scale or 1e-9):.3g}'):g} {unit}"


def judged(text, met):
    return text if met else f"{text}, **missed**"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def chart(results):
    """A bar for each workload's speed-up over its fastest peer. Losses point left, and are red."""
    import matplotlib.pyplot as plt

    families = {}
    for workload, speedup in results:
        families.setdefault(workload.family.replace("cross_entropy_grad", "loss_grad"), []).append(
            (workload, speedup)
        )
    figure, axes = plt.subplots(2, 2, figsize=(12, 8), layout="constrained")
    for ax, (family, members) in zip(axes.flat, families.items(), strict=False):
        names = [
            workload.name.removeprefix(family).strip().replace("_grad ", "_grad\n")
            for workload, _ in members
        ]
        bars = ax.barh(
            names,
            [s - 1 for _, s in members],
            left=1,
            color=["C0" if s >= 1 else "C3" for _, s in members],
        )
        ax.bar_label(bars, [f"{s:.2f}" for _, s in members], padding=2, fontsize=8)
        ax.axvline(1, color="black", linewidth=0.8)
        ax.set(title=family, xscale="log", xlim=(0.4, 16), xlabel="speed-up over the fastest peer")
        ax.set_xticks([0.5, 1, 2, 4, 8], ["0.5", "1", "2", "4", "8"])
        ax.tick_params(labelsize=8)
        ax.minorticks_off()
        ax.invert_yaxis()
    figure.suptitle(provenance(), fontsize=9, wrap=True)
    figure.savefig(DOCS / "peers.png", dpi=90)
