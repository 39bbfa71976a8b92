"""A static host on loopback, with ranges and a fixed latency, that notes when each request came and went."""

import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit


@dataclass
class Visit:
    target: str
    headers: dict[str, str]
    port: int
    begun: float
    ended: float = float("inf")
    sent_bytes: int = 0


class Host(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, folder: Path, latency_s: float = 0) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.latency_s = folder, latency_s
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.visits: list[Visit] = []

    def answer(self, handler: "Handler") -> None:
        time.sleep(self.latency_s)
        handler.reply(*handler.usual())

    def round_trips(self) -> int:
        """The longest chain of requests in which each began after the one before had ended."""
        count, free_at = 0, 0.0
        for visit in sorted(self.visits, key=lambda visit: visit.ended):
            if visit.begun >= free_at:
                count, free_at = count + 1, visit.ended
        return count

    @contextmanager
    def running(self) -> Iterator["Host"]:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        with self:
            try:
                yield self
            finally:
                self.shutdown()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Host

    def handle(self) -> None:
        with suppress(OSError):
            super().handle()

    def do_GET(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.visit = Visit(self.path, headers, self.client_address[1], time.monotonic())
        self.server.visits.append(self.visit)
        self.server.answer(self)

    def usual(self) -> tuple[int, dict[str, str], bytes]:
        location = self.server.folder / unquote(urlsplit(self.path).path).lstrip("/")
        if not (location.is_file() and location.resolve().is_relative_to(self.server.folder.resolve())):
            return 404, {}, b""
        status = location.stat()
        headers = {"ETag": f'"{status.st_mtime_ns}-{status.st_size}"'}
        if self.headers["If-None-Match"] == headers["ETag"]:
            return 304, headers, b""
        if not (span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")):
            return 200, headers, location.read_bytes()
        with location.open("rb") as file:
            start = file.seek(int(span[1]))
            body = file.read(int(span[2]) + 1 - start)
        headers["Content-Range"] = f"bytes {start}-{start + len(body) - 1}/{status.st_size}"
        return (206, headers, body) if body else (416, {}, b"")

    def reply(self, status: int, headers: dict[str, str], body: bytes) -> None:
        self.visit.ended, self.visit.sent_bytes = time.monotonic(), len(body)
        self.send_response(status)
        for name, value in ({"Content-Length": str(len(body))} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


if __name__ == "__main__":
    if sys.platform == "linux":  # It stands for another machine, so it should not take the game's core.
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    with Host(Path(sys.argv[1]), float(sys.argv[2])).running() as served:
        print(served.url, flush=True)
        sys.stdin.read()
