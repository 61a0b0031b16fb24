"""Ctrl-C ends a command with one line, whatever it is doing."""

import os
import signal
import socket
import threading
import time
from typing import NoReturn

_ENDING = threading.RLock()
_SECONDS_TO_UNWIND = 2
_SHOW_CURSOR = "\x1b[?25h"  # A progress bar hides it.


def end_at_once(name: str) -> None:
    """Makes Ctrl-C end the process. An import would print its traceback, or swallow it."""
    signal.signal(signal.SIGINT, lambda *_: end(name))


def unwind_then_end(name: str) -> None:
    """Makes Ctrl-C raise KeyboardInterrupt, and end the process if a compiled loop ignores that."""
    heard, told = socket.socketpair()
    told.setblocking(False)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.set_wakeup_fd(told.detach())

    def watch() -> None:
        while heard.recv(1)[0] != signal.SIGINT:
            pass
        time.sleep(_SECONDS_TO_UNWIND)
        end(name)

    threading.Thread(target=watch, daemon=True).start()


def end(name: str) -> NoReturn:
    """Says that the command was interrupted, and exits without waiting for its threads."""
    with _ENDING:
        os.write(2, f"{_SHOW_CURSOR * os.isatty(2)}offgate {name}: interrupted\n".encode())
        os._exit(130)
