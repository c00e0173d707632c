"""`pytest --atlas-check`: a finding fails whatever was running when it was made."""

import contextlib
from collections.abc import Generator
from typing import Any

import pytest

from atlasasm.api import monitors
from atlasasm.api.checking import CheckError, CheckMonitor
from atlasasm.api.observers import Check
from atlasasm.runtime.errors import ArgumentError
from atlasasm.support.diagnostics import Diagnostic
from atlasasm.support.errors import AssemblyError, AtlasError
from atlasasm.tools.observe.check.findings import Finding

_MARKER, _SECTION = "atlas_nocheck", "atlas-check"
ALLOW_FAULTS = "atlas_allow_faults"


class _Findings(CheckError):
    """It is raised only to stand for the findings in a test's report, so it has no useful frame."""


class ExecutableFault(AtlasError):
    """The same, for the faults of executables, whose reports are its message."""

    def __str__(self) -> str:
        return self.message


def is_made_for_report(error: BaseException | None) -> bool:
    return isinstance(error, _Findings | ExecutableFault)


def fail(item: pytest.Item, call: pytest.CallInfo[None], error: AtlasError, section: str) -> None:
    """If the test has failed already, the error goes in a section of its report."""
    if call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception):
        item.add_report_section(call.when, section, str(error))
        return
    try:
        raise error
    except AtlasError:
        call.excinfo = pytest.ExceptionInfo.from_current()


def diagnostic_of(error: AtlasError) -> Diagnostic:
    if isinstance(error, AssemblyError):
        return error.diagnostics[0]
    return getattr(error, "diagnostic", None) or Diagnostic("error", error.kind, error.message)


class CheckPlugin:
    """One monitor lasts the whole run, since a fixture's device memory outlives a test."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._on, self._off = config.getini("atlas_check_on"), config.getini("atlas_check_off")
        try:
            self._options = Check(on=self._on, off=self._off)
        except ArgumentError as error:
            raise pytest.UsageError(f"atlas_check_on, atlas_check_off: {_reason(error)}") from None
        self._monitor = CheckMonitor(self._options)
        self._outside: list[str] = []  # reports of the findings that belong to no test
        self._errors: list[Finding] = []  # of executables
        self._launches = 0  # those that xdist's workers have checked
        contexts = contextlib.ExitStack()
        contexts.enter_context(monitors.monitoring(self._monitor))
        config.add_cleanup(contexts.close)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, Any]:
        self._set_aside()
        report = yield
        if findings := self._take_findings():
            if report.failed:
                report.sections.append((_SECTION, str(CheckError(findings))))
            else:
                report.outcome, report.longrepr = "failed", str(CheckError(findings))
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        self._set_aside()
        try:
            return (yield)
        finally:
            self._monitor.options = self._options

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        marks = list(item.iter_markers(_MARKER))
        if any(mark.kwargs or not all(isinstance(x, str) for x in mark.args) for mark in marks):
            pytest.fail(f'{_MARKER} takes only names of findings, such as "race"', pytrace=False)
        off = [*self._off, *(x for mark in marks for x in mark.args)]
        if item.get_closest_marker(ALLOW_FAULTS):  # so that a stray access is only a fault
            off.append("stray-access")
        try:
            options = Check(on=self._on, off=off)
        except ArgumentError as error:
            raise pytest.fail.Exception(f"{_MARKER}: {_reason(error)}", pytrace=False) from None
        self._monitor.options = options if all(mark.args for mark in marks) else None

    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        """This runs after unittest's outcome is known, and before xfail is applied."""
        if findings := self._take_findings():
            fail(item, call, _Findings(findings), _SECTION)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._set_aside()
        self._launches += self._monitor.checked + self._monitor.repeated
        if (output := getattr(self._config, "workeroutput", None)) is not None:
            output[_SECTION] = self._launches, self._outside
        if self._outside and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        launches, outside = getattr(node, "workeroutput", {}).get(_SECTION, (0, ()))
        self._launches += launches
        self._outside += outside

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._outside:
            terminalreporter.section(f"{_SECTION}: findings outside the tests", red=True)
            terminalreporter.line("\n".join(dict.fromkeys(self._outside)))
        terminalreporter.write_line(f"{_SECTION}: checked {monitors.launches(self._launches)}")

    def add_error(self, error: AtlasError) -> bool:
        """An executable may ignore its fault or refused call. False if the test is exempt."""
        if self._monitor.options:
            self._errors.append(Finding(diagnostic_of(error), count=1))
        return bool(self._monitor.options)

    def _take_findings(self) -> tuple[Finding, ...]:
        errors, self._errors = self._errors, []
        return *self._monitor.take_findings(), *dict.fromkeys(errors)

    def _set_aside(self) -> None:
        self._outside += map(str, self._take_findings())


def _reason(error: ArgumentError) -> str:
    return f"{error.message}; {error.diagnostic.hint}"
