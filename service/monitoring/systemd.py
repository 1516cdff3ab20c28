"""systemd's notification socket. Without one, as in a terminal or a container, it does nothing."""

import os
import socket
from contextlib import suppress


def notify_systemd(*assignments: str) -> None:
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):
        address = "\0" + address[1:]
    # A full or missing socket must not hold up trading; the next heartbeat tries again.
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.sendto("\n".join(assignments).encode(), socket.MSG_DONTWAIT, address)
