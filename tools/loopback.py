"""Runs a command in a new network namespace that has only loopback, so that DDS reaches no one.

python -m tools.loopback COMMAND...
"""

import fcntl
import os
import socket
import struct
import sys

_SET_FLAGS, _UP = 0x8914, 1  # SIOCSIFFLAGS and IFF_UP


def isolated(*command: str) -> list[str]:
    """Returns the command line that does it."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    return ["unshare", "--net", *as_root, sys.executable, __file__, "--inside", *command]


def main() -> None:
    command = sys.argv[1:]
    if command[0] == "--inside":
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
        command = command[1:]
    else:
        command = isolated(*command)
    os.execvp(command[0], command)


if __name__ == "__main__":
    main()
