import os
from pathlib import Path

import pytest

from atlasasm.support import run_folders


@pytest.fixture
def shared(tmp_path, monkeypatch):
    """A relative path, since that of `tmp_path` may be too long."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", "shared")
    (folder := tmp_path / "shared").mkdir()
    folder.chmod(0o1777)
    return folder


def test_no_other_user_can_make_the_folder_again(shared):
    with run_folders.run_folder("run-") as name:
        place = Path(name).absolute().parent
    assert place.parent == shared and place.stat().st_mode & 0o777 == 0o700
    assert not any(place.iterdir())


def test_a_place_that_is_not_private_is_not_used(shared):
    (shared / f"atlasasm-{os.geteuid()}").symlink_to(shared.parent)
    with run_folders.run_folder("run-") as name:
        assert Path(name).absolute().parent == shared
