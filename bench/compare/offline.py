"""`python -m compare.offline COMMAND` runs it in a network namespace that has only loopback.

Reverb's server listens on every interface with no authentication, and has no option against it.
"""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

_CLONE_NEWUSER = 0x10000000
_CLONE_NEWNET = 0x40000000
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1


def _leave_the_network() -> None:
    """Only a process with one thread can. A user namespace stands in for root's rights."""
    user, group = os.geteuid(), os.getegid()
    flags = _CLONE_NEWNET if user == 0 else _CLONE_NEWNET | _CLONE_NEWUSER
    if ctypes.CDLL(None, use_errno=True).unshare(flags) != 0:
        raise OSError(os.strerror(ctypes.get_errno()))
    if user != 0:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def main() -> None:
    try:
        _leave_the_network()
    except OSError as error:
        sys.exit(
            f"cannot make the network namespace that keeps Reverb's server private: {error}. "
            "Run as root, or add --without reverb"
        )
    os.execv(sys.argv[1], sys.argv[1:])


if __name__ == "__main__":
    main()
