"""Copies SOURCE to TARGET with each system call on a thread of its own, as Go and Node programs may.

With `replace` it first removes TARGET, as mv does. Like pyarrow, it removes TARGET after a failure.
"""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def on_thread[T](call: Callable[[], T]) -> T:
    with ThreadPoolExecutor() as pool:
        return pool.submit(call).result()


def main(source: str, target: str, how: str = "truncate") -> None:
    if how == "replace":
        on_thread(lambda: os.unlink(target))
    flags = os.O_WRONLY | os.O_CREAT | (os.O_EXCL if how == "replace" else os.O_TRUNC)
    descriptor = on_thread(lambda: os.open(target, flags))
    try:
        on_thread(lambda: os.write(descriptor, Path(source).read_bytes()))
        on_thread(lambda: os.close(descriptor))
    except OSError:
        on_thread(lambda: Path(target).unlink(missing_ok=True))
        raise


if __name__ == "__main__":
    main(*sys.argv[1:])
