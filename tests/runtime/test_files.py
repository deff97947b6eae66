"""Replacing a file."""

import stat

import pytest

from fastsoftmax._runtime.files import replacing


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o400])
def test_the_mode_is_kept_from_the_first_byte(tmp_path, mode):
    path = tmp_path / "model"
    path.write_bytes(b"old")
    path.chmod(mode)
    with replacing(path) as file:
        assert {stat.S_IMODE(each.stat().st_mode) for each in tmp_path.iterdir()} == {mode}
        file.write(b"new")
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"new", mode)


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(b"old")
    with pytest.raises(TypeError), replacing(path) as file:
        file.write("not bytes")
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == {"model": b"old"}
