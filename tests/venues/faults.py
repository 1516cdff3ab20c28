"""The ways in which a request to a fake venue can go wrong."""

import asyncio
from dataclasses import dataclass

from aiohttp import web

PAGE = "<!DOCTYPE html><html><body>Checking your browser</body></html>"
# Each of these can strike before or after the venue has acted on the request.
KINDS = ("timeout", "reset", "500", "503", "524", "html", "cut", "empty", "429", "redirect")


@dataclass
class Fault:
    # One of KINDS, "late" (handled after `delay_s`), "code" (an error reply), "403",
    # "stale" (the last reply to the same query) or "edit" (the true reply, passed through `edit`).
    kind: str
    role: str | None = None  # of the routes it strikes, such as "order"; None strikes all
    times: float = 1
    acted: bool = False  # the venue acts on the request, and only the reply goes wrong
    delay_s: float = 0
    code: int | None = None
    edit: object = None
    location: str = "/moved"

    async def reply(self, request):
        if self.kind == "timeout":
            while request.transport is not None:
                await asyncio.sleep(0.05)
        elif self.kind == "cut":
            head = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 99\r\n\r\n"
            request.transport.write(f'{head}[{{"symbol": "BT'.encode())
        if self.kind in ("timeout", "cut", "reset"):
            if request.transport is not None:
                request.transport.close()
            return web.Response()
        if self.kind == "html":
            return web.Response(text=PAGE, content_type="text/html")
        if self.kind == "empty":
            return web.json_response({})
        if self.kind == "redirect":
            return web.Response(status=307, headers={"Location": self.location})
        headers = {"Retry-After": str(round(self.delay_s))} if self.kind == "429" else {}
        return web.Response(status=int(self.kind), text="error", headers=headers)


def emptied(body):
    """Return the reply with no rows in it. An account's envelope stays, without its currencies."""
    if isinstance(body, dict):
        return {name: emptied(value) for name, value in body.items()}
    if isinstance(body, list):
        accounts = (x for x in body if isinstance(x, dict))
        return [emptied(x) for x in accounts if isinstance(x.get("coin", x.get("details")), list)]
    return body


def thinned(body, chance, share):
    """Return the reply with that share of its fields, at any depth, left out."""
    if isinstance(body, dict):
        kept = [name for name in body if chance.random() >= share]
        return {name: thinned(body[name], chance, share) for name in kept}
    return [thinned(x, chance, share) for x in body] if isinstance(body, list) else body
