"""Children that speak to us through a pipe. Each is a fresh interpreter that never imports the game's own script.

A frozen game has no interpreter to start, so there a child is a copy of the game, which `freeze_support` turns aside.
What crosses the pipe is pickled. Both ends are our own processes.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from streamer.errors import StreamerError

_PROGRAM = "import sys; sys.path[:] = sys.argv[2:]; __import__(sys.argv[1], fromlist=['main']).main()"
_COPY_FLAG = "--streamer-child"
_OUTPUT = "STREAMER_CHILD_OUTPUT"
_WINDOWS_FLAGS = "CREATE_NO_WINDOW", "BELOW_NORMAL_PRIORITY_CLASS"
_PIPE_BYTES = 2**20  # A thread may wait 5 ms for the GIL after each read, so each should bring a lot.

_may_copy_game = threading.Event()


class CannotStart(StreamerError):
    pass


class Pipe:
    """Any thread may send. One receives."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._lock = threading.Lock()

    def send(self, message: object) -> None:
        """If the other side is gone, `receive` will say so."""
        with self._lock, suppress(OSError, ValueError):
            pickle.dump(message, self._outgoing, pickle.HIGHEST_PROTOCOL)
            self._outgoing.flush()

    def receive(self, when_gone: object = None) -> Any:
        try:
            return pickle.load(self._incoming)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            return when_gone


class Child(Pipe):
    def __init__(self, module: str) -> None:
        """It runs that module's `main`, which calls `parent`."""
        command = _command(module)
        try:
            incoming, output = os.pipe()
        except OSError as error:
            raise CannotStart(f"no pipe can be made: {error}") from None
        # A game from build_apps may send its standard output to a log before any Python runs, so we pass a spare.
        spare = [] if sys.platform == "win32" or output <= 2 else [output]
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=output,
                pass_fds=spare,
                bufsize=2**16,
                # The idle threads of OpenBLAS would spin on the game's core.
                env={"OPENBLAS_NUM_THREADS": "1", **os.environ, _OUTPUT: str(output if spare else 1)},
                process_group=0,  # Ctrl-C is for the game to handle.
                creationflags=sum(getattr(subprocess, name, 0) for name in _WINDOWS_FLAGS),
            )
        except OSError as error:
            os.close(incoming)
            raise CannotStart(f"{sys.executable} cannot be started: {error}") from None
        finally:
            os.close(output)
        assert self._process.stdin is not None
        super().__init__(os.fdopen(incoming, "rb", 2**16), self._process.stdin)
        if sys.platform == "linux":
            import fcntl

            with suppress(OSError):
                fcntl.fcntl(self._incoming, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
                fcntl.fcntl(self._outgoing, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def kill(self) -> None:
        """From any thread. Whoever waits on the pipe then finds it gone."""
        with suppress(OSError):
            self._process.kill()

    def wait(self) -> int:
        return self._process.wait()

    def close(self) -> int:
        """Returns its exit code."""
        self.kill()
        code = self.wait()
        for pipe in (self._outgoing, self._incoming):
            with suppress(OSError):
                pipe.close()
        return code


def serve_or_allow_copies(mains: Mapping[str, Callable[[], None]]) -> None:
    """In a copy of a frozen game, be the child that was asked for. In the game itself, note that a copy would."""
    if _OUTPUT in os.environ and sys.argv[-2:-1] == [_COPY_FLAG]:
        mains[sys.argv[-1]]()
    _may_copy_game.set()


def _command(module: str) -> list[str]:
    if getattr(sys, "frozen", False) or "__compiled__" in globals():
        if not _may_copy_game.is_set():
            raise CannotStart("this game is frozen, and has not called streamer.freeze_support()")
        return [sys.executable, _COPY_FLAG, module]
    if not Path(sys.executable or "").name.lower().startswith(("python", "pypy")):  # Python is embedded.
        raise CannotStart("this program has no Python interpreter to start")
    search = [os.path.abspath(each) for each in sys.path if isinstance(each, str)]
    return [sys.executable, "-c", _PROGRAM, module, *search, str(Path(__file__).parents[1])]


def parent() -> Pipe:
    """In a child: make way for the game, and end with it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(OSError):  # With few cores, a frame matters more. Windows is told so when the process is made.
        if sys.platform != "win32":
            os.nice(5)
        if sys.platform == "linux":  # Or each time we wake, we would push the game off its core.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    output = int(os.environ.pop(_OUTPUT))
    pipe = Pipe(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(output), "wb", 2**16))
    if output != 1:
        os.close(output)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(os.devnull, os.O_WRONLY) if sys.stderr is None else 2, 1)  # A print must not garble a message.
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    return pipe


def _end_with(game: int) -> None:
    """We may be too busy to look at the pipe, and a fork of the game would keep it open."""
    if sys.platform == "win32":
        import _winapi

        _winapi.WaitForSingleObject(_winapi.OpenProcess(_winapi.SYNCHRONIZE, False, game), _winapi.INFINITE)
    else:
        while os.getppid() == game:
            time.sleep(0.25)
    os._exit(0)
