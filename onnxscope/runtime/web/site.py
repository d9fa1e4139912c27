"""The server behind the page: on loopback, under a secret, with a fixed list of files."""

import asyncio
import queue
import secrets
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tornado import httpserver, netutil, web, websocket

_STATIC = Path(__file__).with_name("static")
_OWN_FILES = {"": "page.html", "page.js": "page.js", "runner.js": "runner.js"}
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".wasm": "application/wasm",
}
# Emscripten's glue makes functions from text.
_POLICY = (
    "default-src 'none'; script-src 'self' 'unsafe-eval' blob:; connect-src 'self'; worker-src 'self' blob:; "
    "img-src data:; style-src 'unsafe-inline'; frame-src 'self'; frame-ancestors 'self'"
)


class Line:
    """One WebSocket, as other threads use it. Once it is closed, `received` gives None."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.name = secrets.token_hex(8)
        self.received: queue.SimpleQueue[bytes | str | None] = queue.SimpleQueue()
        self.socket: websocket.WebSocketHandler | None = None
        self._loop = loop

    def send(self, message: bytes | str) -> None:
        self._loop.call_soon_threadsafe(self._write, message)

    def _write(self, message: bytes | str) -> None:
        with suppress(websocket.WebSocketClosedError):
            if self.socket:
                written = self.socket.write_message(message, binary=isinstance(message, bytes))
                written.add_done_callback(lambda done: done.cancelled() or done.exception())

    def close(self) -> None:
        self.received.put(None)
        if socket := self.socket:
            self._loop.call_soon_threadsafe(socket.close)


class Site:
    """It runs in a thread of its own. `page` is the line to the tab that was opened last."""

    def __init__(self) -> None:
        sockets = netutil.bind_sockets(0, "127.0.0.1")
        self._origin, self._secret = f"http://127.0.0.1:{sockets[0].getsockname()[1]}", secrets.token_hex(24)
        self.files = {name: _STATIC / file for name, file in _OWN_FILES.items()}
        self.tickets: set[str] = set()
        self.expected: dict[str, Line] = {}
        self.page: Line | None = None
        self.loop = asyncio.SelectorEventLoop()
        self.loop.call_soon(self._serve, sockets)
        threading.Thread(target=self.loop.run_forever, daemon=True, name="onnxscope-site").start()

    def _serve(self, sockets: list[Any]) -> None:
        application = web.Application(websocket_max_message_size=2**33, log_function=lambda _: None)
        routes = [
            (r"/ticket/(\w+)", _Ticket, {"site": self}),
            (rf"/{self._secret}/line/(\w+)", _Socket, {"site": self}),
            (rf"/{self._secret}/(.*)", _File, {"site": self}),
        ]
        application.add_handlers(r"127\.0\.0\.1|localhost", routes)
        httpserver.HTTPServer(application, max_buffer_size=2**33).add_sockets(sockets)

    @property
    def address(self) -> str:
        return f"{self._origin}/{self._secret}/"

    def ticket(self) -> str:
        """An address that leads to the page once, for a command line, which other users can read."""
        self.tickets.add(ticket := secrets.token_hex(24))
        return f"{self._origin}/ticket/{ticket}"

    def offer(self, files: Mapping[str, Path]) -> tuple[str, Callable[[], None]]:
        """Serve these files in a new folder. Returns its name, and a function that takes them back."""
        folder = secrets.token_hex(8)
        named = {f"{folder}/{name}": path for name, path in files.items()}
        self.files |= named

        def withdraw() -> None:
            for name in named:
                self.files.pop(name, None)

        return folder, withdraw

    def expect(self) -> Line:
        line = Line(self.loop)
        self.expected[line.name] = line
        return line


class _Handler(web.RequestHandler):
    def initialize(self, site: Site) -> None:
        self.site = site

    def log_exception(self, *_: Any) -> None:
        """A request that is refused or broken off is nothing for the user's terminal."""


class _Ticket(_Handler):
    def get(self, ticket: str) -> None:
        if ticket not in self.site.tickets:
            raise web.HTTPError(404)
        self.site.tickets.remove(ticket)
        self.redirect(self.site.address)


class _File(_Handler):
    """Tornado's own handler serves whole folders."""

    async def get(self, name: str) -> None:
        if (path := self.site.files.get(name)) is None:
            raise web.HTTPError(404)
        kind = _TYPES.get(Path(name).suffix if name else ".html")
        self.set_header("Content-Type", kind or "application/octet-stream")
        self.set_header("Content-Length", path.stat().st_size)
        self.set_header("Content-Security-Policy", _POLICY)
        self.set_header("Referrer-Policy", "no-referrer")
        self.set_header("Cache-Control", "no-store")
        with path.open("rb") as file:
            while chunk := file.read(2**22):
                self.write(chunk)
                await self.flush()


class _Socket(_Handler, websocket.WebSocketHandler):
    _line: Line | None = None

    def open(self, *names: str, **_: str) -> None:
        site = self.site
        self._line = Line(site.loop) if names[0] == "page" else site.expected.pop(names[0], None)
        if self._line is None:
            self.close()
            return
        self.set_nodelay(True)
        self._line.socket = self
        if names[0] == "page":
            site.page = self._line

    def on_message(self, message: bytes | str) -> None:
        if self._line:
            self._line.received.put(message)

    def on_close(self) -> None:
        if self._line:
            self._line.socket = None
            self._line.received.put(None)
        if self.site.page is self._line:
            self.site.page = None
