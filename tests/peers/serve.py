"""Calls functions of this folder's modules for the Go tests: a JSON line in, a JSON line out."""

import importlib
import json
import os
import sys


def main() -> None:
    # Whatever a library prints must not end up among the replies.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        request = json.loads(line)
        module, function = request["function"].split(".")
        try:
            reply = {"result": getattr(importlib.import_module(module), function)(**request["args"])}
        except BaseException as error:  # a Rust panic is not an Exception
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
