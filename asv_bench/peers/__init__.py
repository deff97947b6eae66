"""The comparison with other libraries. Each section measures one table of the docs."""

import re

from . import fits, kernels, limits, out_of_core
from .report import DOCS, provenance

SECTIONS = {
    "kernels": ("performance.md", kernels.targets),
    "sweep": ("performance.md", kernels.sweep),
    "images": ("performance.md", fits.images),
    "text": ("performance.md", fits.text),
    "small": ("performance.md", fits.small_sets),
    "l1": ("performance.md", fits.with_l1),
    "resources": ("performance.md", limits.resources),
    "exp": ("mathematics.md", limits.exp_error),
    "scale": ("out-of-core.md", out_of_core.measure),
}


def measure(only):
    for name in only or SECTIONS:
        page, section = SECTIONS[name]
        text = f"<!-- begin {name} -->\n{section()}\n\n{provenance()}\n<!-- end {name} -->"
        print(text, flush=True)
        pattern = re.compile(f"<!-- begin {name} -->.*<!-- end {name} -->", re.DOTALL)
        before, after = pattern.split((DOCS / page).read_text("utf-8"))
        (DOCS / page).write_text(before + text + after, "utf-8")
