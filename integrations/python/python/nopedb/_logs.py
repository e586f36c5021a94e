"""Hands the engine's log records to the logger `nopedb`.

The engine only queues them. A long call delivers what is waiting before it returns, and a daemon thread does the rest.
"""

import contextlib
import logging
import threading

from . import _native

# The thread waits this long first, so that a call's own records normally arrive in the thread that made the call.
_DELAY_SECONDS = 0.05
_EXIT_WAIT_SECONDS = 1.0

_logger = logging.getLogger("nopedb")


class _Forwarder:
    """One process's delivery. The thread starts with the first record, so importing the package starts none."""

    def __init__(self) -> None:
        self.has_thread = False
        self.is_exiting = threading.Event()
        self.busy = threading.Lock()

    def deliver(self) -> None:
        if not self.has_thread and not self.is_exiting.is_set():
            self.has_thread = True
            # An interpreter that has begun to exit refuses new threads.
            with contextlib.suppress(RuntimeError):
                threading.Thread(target=self.deliver_until_exit, name="nopedb-logs", daemon=True).start()
        while record := _native.next_log():
            _logger.log(*record)

    def deliver_until_exit(self) -> None:
        while True:
            _native.wait_for_log()
            if self.is_exiting.wait(_DELAY_SECONDS):
                return
            with self.busy:
                self.deliver()


_forwarder = _Forwarder()


def start() -> None:
    """Begins afresh. A forked child needs that too, as it has neither the parent's thread nor its records."""
    global _forwarder
    _forwarder = _Forwarder()
    _native.forward_logs(_forwarder.deliver)


def stop() -> None:
    """Stops the thread before the interpreter does, which could catch it holding the lock of a handler's stream."""
    _forwarder.is_exiting.set()
    _forwarder.busy.acquire(timeout=_EXIT_WAIT_SECONDS)
    _forwarder.deliver()
    # A finalizer may still close a database when this module and `logging` have been taken apart.
    _native.forward_logs(None)
