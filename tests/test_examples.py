"""The examples, and the code in the README and the docs, run and print what they should."""

import doctest
import gzip
import re
import shutil

import numpy as np
import pytest
from sklearn.datasets import load_digits

import fastsoftmax as fs

from .helpers import ROOT, python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def example(name, *args):
    return python(ROOT / "examples" / f"{name}.py", *args)


def figures(label, output):
    return [float(figure) for figure in re.findall(rf"{label}:? ([\d.]*\d)", output)]


def test_each_function_that_the_mathematics_links_to_is_in_that_file():
    page = ROOT / "docs" / "mathematics.md"
    links = re.findall(r"\[`(\w+)`\]\((\.\./\S+\.py)\)", page.read_text("utf-8"))
    assert len(links) > 10
    for name, path in links:
        assert f"def {name}(" in (page.parent / path).read_text("utf-8")


def test_quickstart():
    output = example("quickstart")
    assert figures("accuracy", output)[0] > 0.94
    assert figures("objective", output)
    assert figures("naive NumPy", output)


def test_fashion_mnist_on_digits_in_its_format(tmp_path):
    digits = load_digits()
    for part, rows in ("train", slice(0, None, 2)), ("t10k", slice(1, None, 2)):
        for name, array in (
            ("images-idx3", digits.images[rows] * 15),
            ("labels-idx1", digits.target[rows]),
        ):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            content = header + array.astype(np.uint8).tobytes()
            suffix, content = (".gz", gzip.compress(content)) if part == "train" else ("", content)
            (tmp_path / f"{part}-{name}-ubyte{suffix}").write_bytes(content)
    assert figures("test accuracy", example("fashion_mnist", tmp_path))[0] > 0.9


def test_text_classification(tmp_path):
    for topic, part in enumerate(["adj", "adv", "noun", "verb"]):
        lines = [f"{i} 0{topic} x | about {part} and thing{i % 7}" for i in range(40)]
        (tmp_path / f"data.{part}").write_text("\n".join(["  a licence", *lines]))
    output = example("text_classification", tmp_path)
    assert figures("accuracy", output)[-1] == 1
    assert "topic 02: noun" in output


def test_linear_probe():
    transformers = pytest.importorskip("transformers")
    try:
        transformers.AutoConfig.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    except OSError:
        pytest.skip("the encoder cannot be downloaded")
    output = example("linear_probe", "--rows", "400")
    assert figures("accuracy", output)[0] > 0.5
    assert "MIME message. -> email" in output


def test_hmm_forward():
    assert figures("sequences", example("hmm_forward")) == [1]


def test_conditional_logit():
    from statsmodels.datasets import modechoice
    from statsmodels.discrete.conditional_models import ConditionalLogit

    output = example("conditional_logit")
    published = {"air": 5.2074, "train": 3.8690, "bus": 3.1632, "cost": -0.0155, "wait": -0.0961}
    for name, value in published.items():
        assert float(re.search(rf"^{name} +(\S+)", output, re.M)[1]) == pytest.approx(
            value, abs=1e-4
        )
    trips = modechoice.load_pandas().data.query("invt <= 960 or choice == 1")
    assert trips.groupby("individual").size().nunique() > 1
    modes = [trips["mode"] == mode for mode in (1, 2, 3)]
    X = np.column_stack([*modes, trips.gc, trips.ttme, trips.hinc * modes[0]])
    ragged = ConditionalLogit(trips.choice, X, groups=trips.individual).fit(method="newton", disp=0)
    assert figures("log-likelihood", output.replace(" -", " ")) == pytest.approx(
        [199.1284, -ragged.llf], abs=1e-4
    )


def test_graph_attention():
    pytest.importorskip("torch")
    assert figures("gradients", example("graph_attention"))[0] < 1e-5


def test_sinkhorn():
    ours, scipys = figures("cost", example("sinkhorn"))
    assert ours == pytest.approx(scipys, 1e-8)


def test_scipy_minimize():
    assert figures("objective", example("scipy_minimize")) == [0.1925754] * 2


def test_torch_layer():
    pytest.importorskip("torch")
    assert "gradcheck: True" in example("torch_layer")


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_c_caller():
    assert figures("wrong answers from C", example("c_caller")) == [0]


def test_out_of_core():
    in_memory, on_cluster = figures("objective", example("out_of_core"))
    assert on_cluster == pytest.approx(in_memory, rel=1e-6)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```py" in p.read_text("utf-8")], ids=lambda p: p.name
)
def test_code_in_the_docs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if "import torch" in page.read_text("utf-8"):
        pytest.importorskip("torch")
    blocks = re.findall(r"```py\w*\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    assert all(block.startswith(">>> ") for block in blocks)
    test = doctest.DocTestParser().get_doctest("\n".join(blocks), {}, page.name, str(page), 0)
    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test).failed


def test_the_docs_links_lead_somewhere():
    for page in PAGES:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert set(fs.__all__) <= set(re.findall(r"`(\w+)", reference))  # whole names, not prefixes
