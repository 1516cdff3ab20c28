"""systemd's notification socket. Without one, as in a terminal or a container, it does nothing."""

import os
import socket
from contextlib import suppress


def under_systemd() -> bool:
    return bool(os.environ.get("NOTIFY_SOCKET"))


def notify_systemd(*assignments: str) -> None:
    if not under_systemd():
        return
    address = os.environ["NOTIFY_SOCKET"]
    if address.startswith("@"):
        address = "\0" + address[1:]
    # A full or missing socket must not hold up trading; the next heartbeat tries again.
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.sendto("\n".join(assignments).encode(), socket.MSG_DONTWAIT, address)
