"""The DAP server: its capabilities, its request handlers, and when each request is allowed."""

import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import IO, Any

from atlasasm.tools.debug.debugger import Debugger
from atlasasm.tools.debug.errors import DebugError

from .. import entry
from ..debugger.options import ScriptLine
from ..framing import Json
from . import queries
from .breakpoints import SET_REQUESTS, ClientBreakpoints, requested_breakpoints
from .console import EditorSession, command_in, may_run_on
from .controller import OptionsParser, RunController
from .dispatch import BackgroundJob, Dispatcher, Handler, NotStoppedError, failure_text
from .protocol import ClientSettings, Fields
from .threads import FOCUS_THREAD
from .transport import MessageWriter, Output, read_requests

_CAPABILITIES = {
    "supportsConfigurationDoneRequest": True,
    "supportsConditionalBreakpoints": True,
    "supportsHitConditionalBreakpoints": True,
    "supportsLogPoints": True,
    "supportsFunctionBreakpoints": True,
    "supportsInstructionBreakpoints": True,
    "supportsDataBreakpoints": True,
    "supportsStepBack": True,
    "supportsSteppingGranularity": True,
    "supportsSetVariable": True,
    "supportsSetExpression": True,
    "supportsValueFormattingOptions": True,
    "supportsEvaluateForHovers": True,
    "supportsCompletionsRequest": True,
    "completionTriggerCharacters": ["%", "@"],
    "supportsExceptionInfoRequest": True,
    "supportsReadMemoryRequest": True,
    "supportsDisassembleRequest": True,
    "supportsDelayedStackTraceLoading": True,
    "supportsTerminateRequest": True,
}


def serve(parse_options: OptionsParser) -> None:
    """Serve one session on standard input and output, until the client disconnects."""
    entry.require_standard_streams("--dap")
    os.environ["NO_COLOR"] = "1"
    incoming, outgoing = _private_streams()
    writer = MessageWriter(outgoing)
    output = Output(writer)
    dispatcher = Dispatcher(writer, output)
    with (
        contextlib.redirect_stdout(output.stream("stdout")),
        contextlib.redirect_stderr(output.stream("stderr")),
    ):
        dispatcher.run(read_requests(incoming), Adapter(dispatcher, parse_options).handlers())


def _private_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Move the protocol to private descriptors. A Python kernel's file may use 0 and 1."""
    nothing = os.open(os.devnull, os.O_RDWR)
    incoming, outgoing = os.dup(0), os.dup(1)
    os.dup2(nothing, 0)
    os.dup2(2, 1)
    return open(incoming, "rb", closefd=False), open(outgoing, "wb", buffering=0, closefd=False)


class Adapter:
    """The kernel starts when `launch` and `configurationDone` have both come, in any order."""

    def __init__(self, dispatcher: Dispatcher, parse_options: OptionsParser) -> None:
        self._dispatcher, self._parse_options = dispatcher, parse_options
        self._initial_cwd = os.getcwd()
        self._known_client: ClientSettings | None = None
        self._breakpoints = ClientBreakpoints()
        self._controller: RunController | None = None
        self._start: Callable[[], None] | None = (
            None  # set while the launch waits for `configurationDone`
        )
        self._is_configured = False
        self._is_terminated = False

    def handlers(self) -> dict[str, Handler]:
        def query(name: str) -> Handler:
            return lambda arguments: queries.QUERIES[name](self._stopped(), arguments)

        return {
            "initialize": self._initialize,
            "launch": self._launch,
            "configurationDone": self._configuration_done,
            "terminate": self._terminate,
            "disconnect": self._disconnect,
            **{name: functools.partial(self._set_breakpoints, name) for name in SET_REQUESTS},
            "setExceptionBreakpoints": _set_exceptions,
            "continue": self._continue,
            "reverseContinue": self._reverse_continue,
            "next": functools.partial(self._step, Debugger.next),
            "stepIn": functools.partial(self._step, Debugger.step),
            "stepOut": functools.partial(self._step, lambda debugger, by_line: debugger.finish()),
            "stepBack": functools.partial(self._step, Debugger.reverse_next, backwards=True),
            "pause": lambda arguments: self._loaded().pause(),
            "threads": self._threads,
            "source": lambda arguments: self._loaded().sources.content(arguments),
            "evaluate": self._evaluate,
            **{name: query(name) for name in queries.QUERIES},
        }

    @property
    def _client(self) -> ClientSettings:
        if self._known_client is None:
            raise DebugError("the first request must be initialize")
        return self._known_client

    @property
    def _is_over(self) -> bool:
        return self._is_terminated or bool(self._controller and self._controller.is_over)

    def _loaded(self) -> RunController:
        if self._is_over:
            raise DebugError("the debug session has ended")
        if self._controller is None:
            raise DebugError("no kernel is loaded: a launch request must come first")
        return self._controller

    def _stopped(self) -> RunController:
        controller = self._loaded()
        if self._dispatcher.is_busy:
            raise NotStoppedError
        return controller

    def _started(self) -> RunController:
        controller = self._stopped()
        if self._start:
            raise DebugError("the kernel has not started: configurationDone must come first")
        return controller

    def _initialize(self, arguments: Fields) -> Json:
        if self._known_client:
            raise DebugError("initialize may come only once")
        self._known_client = ClientSettings.of(arguments)
        self._dispatcher.event("initialized")
        return _CAPABILITIES

    def _launch(self, arguments: Fields) -> BackgroundJob:
        client = self._client
        if self._controller or self._is_over:
            raise DebugError("a debug session has only one launch")
        program = client.to_path(arguments.required("program", str))
        if not program:
            raise DebugError("arguments.program is empty: it must name the kernel's file")
        words = [f"./{program}" if program[0] == "-" else program, *arguments.each("args", str)]
        folder = os.path.join(self._initial_cwd, client.to_path(arguments.get("cwd", "")))
        stop_on_entry = arguments.get("stopOnEntry", False)
        breakpoints = None if arguments.get("noDebug", False) else self._breakpoints

        def load() -> tuple[EditorSession, Sequence[ScriptLine]]:
            os.chdir(folder)
            options = self._parse_options(words)
            return EditorSession(options.load(), options.load, options.budget), options.script

        def finish(future: Future[Any]) -> None:
            if error := future.exception():
                text = failure_text(error)
                self._dispatcher.output.say("stderr", text)
                raise DebugError(text)
            session, script = future.result()
            self._controller = RunController(self._dispatcher, client, session, folder, breakpoints)
            self._controller.sync_breakpoints()
            self._start = functools.partial(self._controller.start, script, stop_on_entry)
            self._start_if_ready()

        return BackgroundJob(load, finish)

    def _configuration_done(self, arguments: Fields) -> None:
        self._is_configured = bool(self._client)
        self._start_if_ready()

    def _start_if_ready(self) -> None:
        if self._is_configured and self._start and not self._is_over:
            start, self._start = self._start, None
            start()

    def _terminate(self, arguments: Fields) -> None:
        self._dispatcher.abandon()
        if self._controller and not self._is_over:
            self._controller.terminate()
        elif not self._is_over:
            self._dispatcher.event("terminated")
        self._is_terminated = True

    def _disconnect(self, arguments: Fields) -> None:
        if self._controller:
            self._terminate(arguments)
        self._dispatcher.close()

    def _set_breakpoints(self, request: str, arguments: Fields) -> Json:
        group, specs = requested_breakpoints(request, arguments, self._client)
        self._breakpoints.replace(group, specs)
        if self._controller and not self._is_over:
            self._controller.sync_breakpoints(quietly=True)
        return {"breakpoints": self._breakpoints.describe(group)}

    def _continue(self, arguments: Fields) -> Json:
        self._started().resume()
        return {"allThreadsContinued": True}

    def _reverse_continue(self, arguments: Fields) -> None:
        self._started().move(Debugger.reverse_resume, backwards=True)

    def _step(self, step: Callable[..., Any], arguments: Fields, backwards: bool = False) -> None:
        controller = self._started()
        by_line = arguments.get("granularity", "statement") != "instruction"
        controller.debugger.focus = controller.threads.lane_of(arguments)
        controller.move(functools.partial(step, by_line=by_line), backwards=backwards)

    def _threads(self, arguments: Fields) -> Json:
        if self._controller is None or self._is_over:
            return {"threads": []}
        if self._dispatcher.is_busy:
            return {"threads": [{"id": FOCUS_THREAD, "name": "all lanes"}]}
        return {"threads": self._controller.threads.listed()}

    def _evaluate(self, arguments: Fields) -> Json | BackgroundJob:
        controller = self._stopped()
        text = arguments.required("expression", str).strip()
        frame_id = arguments.optional("frameId", int)
        view = controller.threads.view(frame_id)
        is_typed = arguments.get("context", "") == "repl"
        command = command_in(text, view) if is_typed else None
        if command is None:
            return controller.variables.evaluate(view, text, arguments)
        if not may_run_on(command):
            return controller.query_command(text, view.gid, controller.threads.frame(frame_id))
        self._started().debugger.focus = view.gid
        self._dispatcher.event("continued", {"threadId": FOCUS_THREAD, "allThreadsContinued": True})
        if command.name == "continue":
            controller.resume()
        else:
            controller.run_command(text)
        return {"result": "", "variablesReference": 0}


def _set_exceptions(arguments: Fields) -> Json:
    refusal = {"verified": False, "message": "there are no filters: every fault stops the kernel"}
    return {"breakpoints": [refusal for _ in arguments.each("filters", str)]}
