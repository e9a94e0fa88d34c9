"""Runs a program on a pseudo-terminal and prints what the terminal was sent."""

import pty
import sys

if __name__ == "__main__":
    pty.spawn(sys.argv[1:], stdin_read=lambda _: b"")
