"""Measurements as Markdown and as a chart."""

import importlib.metadata
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..benchmarks.contenders import n_threads

DOCS = Path(__file__).parents[2] / "docs"
README = DOCS.parent / "README.md"
# Each section's machine and headlines, so that measuring one section leaves the others' right.
RECORD = Path(__file__).with_name("record.json")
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


class Section(NamedTuple):
    """What a section returns if it has figures for the README. Otherwise its text will do."""

    body: str
    # Each has the job, the fastest peer and the speed-up, and then those of the usual peer if that
    # is another.
    headline: Sequence[tuple] = ()


def cpu():
    import llvmlite.binding
    from asv.machine import Machine

    from fastsoftmax._simd.target import REGISTER_BYTES

    name, model = Machine.get_defaults()["cpu"], llvmlite.binding.get_host_cpu_name()
    return f"{name} ({model}, {8 * REGISTER_BYTES}-bit vectors), {n_threads()} threads"


def versions():
    installed = {d.name.lower(): d.version for d in importlib.metadata.distributions()}
    return ", ".join(f"{LIBRARIES[n]} {installed[n]}" for n in LIBRARIES if n in installed)


def publish(name, section, pages):
    """Write a section into its page, and bring the page's machine and the README up to date."""
    body, headline = Section(section) if isinstance(section, str) else section
    print(body, flush=True)
    record = json.loads(RECORD.read_text("utf-8")) if RECORD.exists() else {}
    rows = [[cell if isinstance(cell, str) else ratio(cell) for cell in row] for row in headline]
    record[name] = {"cpu": cpu(), "versions": versions(), "headline": rows}
    record = {key: record[key] for key in pages if key in record}

    page = DOCS / pages[name]
    machines = {
        key: f"{entry['cpu']}, with {entry['versions']}"
        for key, entry in record.items()
        if pages[key] == pages[name]
    }
    if "<!-- begin machine -->" in page.read_text("utf-8"):
        _fill(page, "machine", _measured_on(machines))
    else:
        body += f"\n\n{_measured_on({name: machines[name]})}"
    _fill(page, name, body)
    RECORD.write_text(json.dumps(record, indent=1, ensure_ascii=False) + "\n", "utf-8")
    if shown := {key: entry for key, entry in record.items() if entry["headline"]}:
        rows = [
            [row[0], f"{row[-1]} {row[-2]}", f"{row[2]} {row[1]}"]
            for entry in shown.values()
            for row in entry["headline"]
        ]
        header = ["Job", "Speed-up over what people use today", "Over the fastest peer"]
        machines = {key: entry["cpu"] for key, entry in shown.items()}
        text = f"{table(header, rows)}\n\n{_measured_on(machines)}"
        _fill(README, "headline", text)


def _measured_on(machines):
    """One sentence. It says which sections had which machine only if they differ."""
    sections = {}
    for name, machine in machines.items():
        sections.setdefault(machine, []).append(name)
    parts = [f"{machine} ({', '.join(names)})" for machine, names in sections.items()]
    return f"Measured on {'; and on '.join(parts if len(parts) > 1 else sections)}."


def _fill(path, name, text):
    begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
    parts = re.split(f"{begin}.*{end}", path.read_text("utf-8"), flags=re.DOTALL)
    if len(parts) != 2:
        raise ValueError(f"{path} needs the lines {begin} and {end}")
    path.write_text(f"{parts[0]}{begin}\n{text}\n{end}{parts[1]}", "utf-8")


def ratio(value):
    return f"{value:.{0 if value >= 10 else 1 if value >= 2 else 2}f}x"


def duration(seconds):
    scale, unit = next(
        (s, u) for s, u in [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (0, "ns")] if seconds >= s
    )
    return f"{float(f'{seconds / (scale or 1e-9):.3g}'):g} {unit}"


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
    figure.suptitle(cpu(), fontsize=9, wrap=True)
    figure.savefig(DOCS / "peers.png", dpi=90)
