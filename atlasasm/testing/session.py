"""`pytest --atlas`: the emulated GPU, and how its errors are shown."""

import contextlib
import functools
import sys
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from atlasasm.api import monitors
from atlasasm.emulator.gpu import EmulatedGpu, configure_process_gpu, process_gpu
from atlasasm.emulator.python_programs import use_emulated_gpu
from atlasasm.support.errors import AtlasError, Fault
from atlasasm.support.version import VERSION
from atlasasm.testing.checks import (
    ALLOW_FAULTS,
    CheckPlugin,
    ExecutableFault,
    diagnostic_of,
    fail,
    is_made_for_report,
)

if TYPE_CHECKING:
    from atlasasm.emulator.cudart.process import Report

_GPU, _CHECKS = "atlasasm-gpu", "atlasasm-checks"


def start(config: pytest.Config, *, checks: bool) -> None:
    """A second call starts only what the first did not."""
    manager = config.pluginmanager
    if not manager.has_plugin(_GPU):
        use_emulated_gpu()
        manager.register(GpuPlugin(config), _GPU)
    if checks and not manager.has_plugin(_CHECKS):
        manager.register(CheckPlugin(config), _CHECKS)


class GpuPlugin:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._contexts = config, contextlib.ExitStack()
        self._pdb: Any = None  # pytest's own plugin for --pdb, which this one stands in front of
        self._server, self._obstacle = contextlib.ExitStack(), ""
        self._test: pytest.Item | None = None  # that is running
        self._faults: list[str] = []  # reports on its executables
        config.add_cleanup(self._contexts.close)
        config.add_cleanup(self._server.close)
        if nowarn := config.getini("atlas_check_off"):  # so that a kernel with a race still runs
            configure_process_gpu(process_gpu().options, nowarn)
        if config.getini("atlas_executables"):
            self._serve_executables(nowarn)

    def _serve_executables(self, nowarn: list[str]) -> None:
        """Programs that the tests start inherit the stand-in for libcudart."""
        from atlasasm.emulator.cudart.process import serving

        new_gpu = functools.partial(EmulatedGpu, nowarn=nowarn)
        try:
            variables = self._server.enter_context(serving(new_gpu, self._report))
        except AtlasError as error:  # Numba and Triton need no C compiler
            self._obstacle = error.message
            return
        patch = self._server.enter_context(pytest.MonkeyPatch.context())
        for name, value in variables.items():
            patch.setenv(name, value)

    def _report(self, report: "Report") -> None:
        checks = self._config.pluginmanager.get_plugin(_CHECKS)
        if checks and report.kind == "unchecked":
            return
        test, text = self._test, str(diagnostic_of(report.error))
        is_allowed = report.kind == "fault" and test and test.get_closest_marker(ALLOW_FAULTS)
        if report.kind != "note" and not is_allowed:
            if checks and checks.add_error(report.error):
                return
            if report.kind == "fault" and test:
                self._faults.append(text)
                return
        print(text, file=sys.stderr)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._test = item
        try:
            return (yield)
        finally:
            self._test = None

    @pytest.hookimpl(specname="pytest_runtest_makereport")
    def pytest_runtest_makereport_of_faults(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> None:
        """An executable may ignore its fault, and exit with 0."""
        faults, self._faults = self._faults, []
        if faults:
            advice = f"note: if the test means to fault, mark it with @pytest.mark.{ALLOW_FAULTS}"
            text = "\n".join([*dict.fromkeys(faults), advice])
            fail(item, call, ExecutableFault("ExecutableFault", text), "atlas")

    @pytest.hookimpl(wrapper=True, specname="pytest_runtest_makereport")
    def pytest_runtest_makereport_as_text(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.excinfo and is_made_for_report(call.excinfo.value) and report.longrepr:
            report.longrepr = str(call.excinfo.value)
        return report

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self) -> None:
        """Each worker serves the programs of its own tests."""
        self._server.close()

    def pytest_report_header(self) -> list[str]:
        checks = ", and every launch is checked" * self._config.pluginmanager.has_plugin(_CHECKS)
        lines = [f"atlasasm {VERSION}: the GPU is emulated{checks}"]
        if self._obstacle:
            lines.append(f"atlasasm: no GPU for executables: {self._obstacle}")
        return lines

    def pytest_sessionstart(self) -> None:
        if self._config.pluginmanager.has_plugin("pdbinvoke"):
            from atlasasm.api.post_mortem import SavingMonitor

            self._pdb = self._config.pluginmanager.unregister(name="pdbinvoke")
            self._contexts.enter_context(monitors.monitoring(SavingMonitor()))

    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        """An error's report says where it is, so show only the frames that are the user's."""
        info = call.excinfo
        if info and isinstance(info.value, AtlasError) and not self._config.option.fulltrace:
            monitors.drop_library_frames(info.tb)
            call.excinfo = pytest.ExceptionInfo.from_exc_info((info.type, info.value, info.tb))

    def pytest_exception_interact(
        self,
        node: pytest.Item | pytest.Collector,
        call: pytest.CallInfo[Any],
        report: pytest.TestReport | pytest.CollectReport,
    ) -> None:
        error = call.excinfo.value if call.excinfo else None
        if not self._pdb or is_made_for_report(error):
            return
        if not (fault := _fault_in(error)):
            self._pdb.pytest_exception_interact(node, call, report)
        elif not fault._was_debugged:
            self._debug(fault, report)

    def _debug(self, fault: Fault, report: pytest.TestReport | pytest.CollectReport) -> None:
        if capture := self._config.pluginmanager.get_plugin("capturemanager"):
            capture.suspend_global_capture(in_=True)
        writer = self._config.get_terminal_writer()
        writer.line()
        writer.sep(">", "traceback")
        report.toterminal(writer)
        writer.sep(">", "entering the Atlas debugger; `quit` goes on with the tests")
        writer.flush()
        try:
            fault.debug()
        except AtlasError as error:  # the launch may not have been kept
            writer.line(str(error))


def _fault_in(error: BaseException | None) -> Fault | None:
    """The error itself, or the one that it was raised from."""
    seen = set()
    while error and not isinstance(error, Fault) and id(error) not in seen:
        seen.add(id(error))
        error = error.__cause__
    return error if isinstance(error, Fault) else None
