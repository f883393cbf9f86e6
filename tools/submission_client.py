"""Call a submission's functions in a subprocess, from which only JSON data is accepted."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from tools.wire_format import decode_value, encode_value, find_tensors, read_message, write_message


class NotMarkedError(BaseException):
    """The reason that a submission has no marks. It is no Exception, which a check would count as a wrong answer."""


class SubmissionClient:
    """A `tools.submission_server` process that works in `directory` and must finish within `timeout` seconds."""

    def __init__(self, directory: Path, timeout: float):
        self.timeout, self.deadline = timeout, time.monotonic() + timeout
        environment = dict.fromkeys(("TMPDIR", "IPYTHONDIR"), str(directory))
        self.process = subprocess.Popen(
            [sys.executable, "-m", "tools.submission_server", directory],
            cwd=Path(__file__).resolve().parents[1],
            env=os.environ | environment | {"MPLBACKEND": "agg", "OMP_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def close(self) -> None:
        """Kill the process and its descendants."""
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self.process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        self.process.kill()
        self.process.wait()

    def send_request(self, request: dict[str, Any]) -> Any:
        """Return the reply to `request`. Pipes have no portable timeout, so a thread does the I/O."""
        reply: Future[Any] = Future()

        def exchange_messages() -> None:
            try:
                write_message(self.process.stdin, request)
                reply.set_result(read_message(self.process.stdout))
            except Exception as error:
                reply.set_exception(error)

        threading.Thread(target=exchange_messages, daemon=True).start()
        try:
            if (remaining_seconds := self.deadline - time.monotonic()) <= 0:
                raise TimeoutError
            return reply.result(remaining_seconds)
        except TimeoutError:
            raise NotMarkedError(f"Timed out after {self.timeout:g} seconds. Look for an infinite loop.") from None
        except (EOFError, OSError):
            raise NotMarkedError("The notebook's process exited before the checks finished.") from None
        except (ValueError, RecursionError):
            raise NotMarkedError("The notebook's process sent an invalid or oversized message.") from None

    def run_cells(self, sources: list[str]) -> list[str]:
        """Execute the code cells in `sources`, and return the sorted names of the exceptions that they raised."""
        match self.send_request({"cells": sources}):
            case {"cell_errors": list(names)}:
                return sorted({name[:50] for name in names if isinstance(name, str) and name.isidentifier()})[:10]
        raise NotMarkedError("The notebook's process sent an invalid or oversized message.")

    def call_function(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        """Call the submission's function `name`. Functions among the arguments run here, when it calls them."""
        callbacks: list[Callable[..., Any]] = []

        def register_callback(value: Any) -> int:
            if not callable(value):
                raise NotMarkedError(f"A check passes an unsupported {type(value).__name__} argument to {name}.")
            callbacks.append(value)
            return len(callbacks) - 1

        inputs = (arguments, list(keywords.items()))
        reply = self.send_request({"function": name, "arguments": encode_value(inputs, register_callback)})
        while "callback" in reply:
            try:
                callback_arguments, callback_keywords = decode_value(reply["arguments"])
                result = callbacks[reply["callback"]](*callback_arguments, **dict(callback_keywords))
                response = {"result": encode_value(result)}
            except Exception as error:
                response = {"error": type(error).__name__}
            reply = self.send_request(response)
        if "error" in reply:
            raise RuntimeError(f"{name} raised {reply['error']}.")
        # Copy in-place changes to the arguments, which the checks inspect.
        for tensor, updated in zip(find_tensors(inputs), decode_value(reply["tensors"]), strict=True):
            tensor.data = updated
        return decode_value(reply["result"])
