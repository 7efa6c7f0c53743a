"""The `dprox` command. Each command's module, and its libraries, load only when it runs."""

import atexit
import gc
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from dprox.cli.arguments import build_parser
from dprox.cli.progress import printable, reporting
from dprox.data.remote.urls import redact
from dprox.errors import DproxError

FAILED, INTERRUPTED = 1, 130  # exit statuses; `fit` adds one for a fit that did not converge


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    arguments = build_parser().parse_args(argv)
    atexit.register(gc.freeze)  # collecting the libraries' objects would only delay the exit
    try:
        with _cleaning_up_on_signals(), reporting():
            return int(import_module(f"dprox.cli.{arguments.command}").run(arguments))
    except DproxError as error:
        return _fail(str(error))
    except BrokenPipeError:  # as in `dprox ... | head`
        return FAILED
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError as error:
        return _fail(f"out of memory. {error}")
    except KeyboardInterrupt:
        print("dprox: interrupted", file=sys.stderr)
        return INTERRUPTED


def _fail(message: str) -> int:
    print(f"dprox: error: {printable(redact(' '.join(message.splitlines())))}", file=sys.stderr)
    return FAILED


@contextmanager
def _cleaning_up_on_signals() -> Iterator[None]:
    """A batch system's SIGTERM or a closed terminal unwinds like Ctrl-C, removing scratch files."""
    fatal = (signal.SIGTERM, signal.SIGHUP)
    in_main = threading.current_thread() is threading.main_thread()
    caught = [each for each in fatal if in_main and signal.getsignal(each) is signal.SIG_DFL]
    for each in caught:
        signal.signal(each, signal.default_int_handler)
    try:
        yield
    finally:
        for each in caught:
            signal.signal(each, signal.SIG_DFL)
