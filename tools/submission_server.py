"""Run a submission's cells, then call its functions on request: `python -m tools.submission_server DIRECTORY`.

The submission can modify everything in this process, so it receives no check and no expected value.
"""

import os
import sys
from functools import partial
from typing import IO, Any
from unittest.mock import MagicMock

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from tools.wire_format import decode_value, encode_value, find_tensors, read_message, write_message


class HeadlessShell(InteractiveShell):
    def enable_gui(self, gui: str | None = None) -> None:
        """Accept `%matplotlib inline`, for which the base class raises NotImplementedError."""


def serve_requests(requests: IO[bytes], replies: IO[bytes]) -> None:
    """Execute the cells in the first request, and a function call for each later one."""

    def call_back(index: int, *arguments: Any, **keywords: Any) -> Any:
        write_message(replies, {"callback": index, "arguments": encode_value((arguments, list(keywords.items())))})
        if "error" in (response := read_message(requests)):
            raise RuntimeError(response["error"])
        return decode_value(response["result"])

    sys.modules["otter"] = MagicMock()  # the notebook's own `grader.check` calls have no part in the marks
    shell = HeadlessShell.instance(config=Config(HistoryManager={"enabled": False}))
    results = [shell.run_cell(source, store_history=True) for source in read_message(requests)["cells"]]
    errors = [result.error_before_exec or result.error_in_exec for result in results if not result.success]
    write_message(replies, {"cell_errors": [type(error).__name__ for error in errors]})
    while True:
        request = read_message(requests)
        arguments, keywords = decode_value(request["arguments"], lambda index: partial(call_back, index))
        tensors = find_tensors((arguments, keywords))
        try:
            result = shell.user_ns[request["function"]](*arguments, **dict(keywords))
            reply = {"result": encode_value(result), "tensors": encode_value(tensors)}
        except BaseException as error:
            reply = {"error": type(error).__name__}
        write_message(replies, reply)


def main() -> None:
    os.chdir(sys.argv[1])
    sys.path[0] = sys.argv[1]
    # Move the pipes off the standard streams, which the submission may read and write.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    for descriptor in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    serve_requests(requests, replies)


if __name__ == "__main__":
    main()
