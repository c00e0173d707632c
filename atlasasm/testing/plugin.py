"""The options of the plugin. Every run of pytest imports this, so the rest waits for an option."""

import pytest

_MARKERS = (
    "atlas_nocheck(*names): exempt a test from --atlas-check, or only from these findings",
    "atlas_allow_faults: the executables that this test starts may fault",
)


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    group = parser.getgroup("atlasasm", "CUDA code with no GPU")
    for flag, text in (
        ("--atlas", "Run Numba, Triton and CUDA programs on an emulated GPU."),
        ("--atlas-check", "Also fail a test if a launch has a race or another silent bug."),
    ):
        group.addoption(flag, action="store_true", help=text)
        parser.addini(flag[2:].replace("-", "_"), f"Always use {flag}.", "bool", False)
    parser.addini("atlas_check_on", "Findings that --atlas-check adds, such as nan.", "args")
    parser.addini("atlas_check_off", "Findings that --atlas-check ignores.", "args")
    text = "With --atlas, give the GPU to executables that tests start."
    parser.addini("atlas_executables", text, "bool", True)
    # pytest would rewrite the asserts of all of atlasasm as a plugin's, which slows its import.
    getattr(pluginmanager.rewrite_hook, "_must_rewrite", set()).discard("atlasasm")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    _start(early_config, early_config.known_args_namespace)


def pytest_configure(config: pytest.Config) -> None:
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)
    _start(config, config.option)  # a conftest file may have loaded this, or set an option


def _start(config: pytest.Config, given: object) -> None:
    checks = getattr(given, "atlas_check", False) or config.getini("atlas_check")
    if checks or getattr(given, "atlas", False) or config.getini("atlas"):
        from atlasasm.testing.session import start

        start(config, checks=checks)
