"""Commands and scripts in a process of their own, where something can be made to go wrong."""

import contextlib
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path


def run_script(*parts, arguments=(), **options):
    script = "\n".join(map(textwrap.dedent, parts))
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, "-B", "-c", script, *map(str, arguments)]
    done = subprocess.run(command, text=True, timeout=120, **streams | options)
    assert "Traceback" not in (done.stderr or ""), done.stderr
    return done


def printed_by(*parts):
    done = run_script(*parts)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def run_after(prelude, line, **options):
    """A command line, once `prelude` has run. Underscores stand for spaces within a word."""
    name, *words = (word.replace("_", " ") for word in line.split())
    main = f"from atlasasm.cli.scripts import {name.replace('-', '_')} as main; main()"
    return run_script(
        prelude, f"import sys; sys.argv[0] = {name!r}", main, arguments=words, **options
    )


def wait_for_draft(process, folder, least_bytes=0):
    """It may have no name, and then only Linux's list of the process's files shows it."""
    deadline = time.monotonic() + 120
    while True:
        with contextlib.suppress(OSError):
            held = Path(f"/proc/{process.pid}/fd").glob("*")
            nameless = [x for x in held if os.readlink(x).startswith(f"{folder}/#")]
            if any(x.stat().st_size >= least_bytes for x in [*nameless, *folder.glob(".atlas-*")]):
                return
        assert time.monotonic() < deadline and process.poll() is None
        time.sleep(0.01)


def has_nameless_files(folder):
    try:
        os.close(os.open(folder, os.O_TMPFILE | os.O_WRONLY))
    except (AttributeError, OSError):
        return False
    return True
