"""A search whose timings are given, so that no test depends on the clock."""

import pytest

from atlasasm.engines.tuning import search


@pytest.fixture
def timings(monkeypatch, tmp_path):
    """The seconds of each width, 0 being the default. The versions still run, in a new cache."""
    seconds = {0: 1.0, 8: 0.5}

    def turn(self, version):
        self._trials.seconds(version.code, self._timeout)
        return seconds[version.settings.width]

    monkeypatch.setenv("ATLAS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(search, "_VALUES", {"width": (8,)})
    monkeypatch.setattr(search, "_GRACE_SECONDS", 60)
    monkeypatch.setattr(search._Search, "_turn", turn)
    return seconds
