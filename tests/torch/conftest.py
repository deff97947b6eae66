import pytest


@pytest.fixture(autouse=True)
def seeded():
    pytest.importorskip("torch").manual_seed(0)


@pytest.fixture
def small_chunks(monkeypatch):
    """Make a 16-bit layer's gradient a few classes at a time."""
    for name in "LEAST_CHUNK_BYTES", "MOST_CHUNK_BYTES":
        monkeypatch.setattr(f"fastsoftmax.torch._gradients.{name}", 64)
