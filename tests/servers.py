"""Servers on loopback: one of ours that misbehaves on command, and real ones."""

import gzip
import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from bench.server import Host
from tests.game import wait_until


class FaultyHost(Host):
    """`fault(handler)` may answer in its place, and says whether it did."""

    def __init__(self, folder):
        super().__init__(folder)
        self.fault = None
        self.hung_up = threading.Event()

    def answer(self, handler):
        if not (self.fault and self.fault(handler)):
            super().answer(handler)

    def sent_bytes(self):
        """Since the last call."""
        visits, self.visits = self.visits, []
        return sum(visit.sent_bytes for visit in visits)


def answering(status, headers=None, body=b""):
    return lambda handler: handler.reply(status, headers or {}, body) or True


def changing(change):
    return lambda handler: handler.reply(*change(*handler.usual())) or True


def times(count, fault):
    turns = iter(range(count))
    return lambda handler: next(turns, None) is not None and fault(handler)


def cutting(handler):
    status, headers, body = handler.usual()
    handler.reply(status, headers | {"Content-Length": str(len(body) + 1)}, body[: len(body) // 2])
    handler.close_connection = True
    return True


def hanging(handler):
    handler.connection.recv(1)
    handler.server.hung_up.set()
    handler.close_connection = True
    return True


def ignoring_ranges(handler):
    del handler.headers["Range"]


def capping_ranges(handler):
    if handler.headers["Range"]:
        start, end = map(int, handler.headers["Range"][6:].split("-"))
        handler.headers.replace_header("Range", f"bytes={start}-{min(end, start + 2999)}")


gzipping = changing(lambda status, headers, body: (status, headers | {"Content-Encoding": "gzip"}, gzip.compress(body)))
untagged = changing(lambda status, headers, body: (status, {k: v for k, v in headers.items() if k != "ETag"}, body))
weakly_tagged = changing(lambda status, headers, body: (status, headers | {"ETag": 'W/"same"'}, body))
login_page = answering(200, {"Content-Type": "text/html"}, b"<!DOCTYPE html><p>Log in to use the wi-fi")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def _running(arguments, port):
    def is_up():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(is_up)
            yield
        finally:
            process.terminate()


@contextmanager
def python_server(folder):
    port = free_port()
    with _running([sys.executable, "-m", "http.server", str(port), "-b", "127.0.0.1", "-d", folder], port):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def nginx(folder, scratch, certificate=None, settings=""):
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    if program is None:
        assert not os.environ.get("CI"), "CI must install nginx"
        pytest.skip("nginx is not installed")
    port = free_port()
    secure = f'ssl; ssl_certificate "{certificate}"; ssl_certificate_key "{certificate}"' if certificate else ""
    temporary = "".join(f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (scratch / "nginx.conf").write_text(
        f"""daemon off; master_process off; pid nginx.pid; events {{}}
        http {{ access_log off; {temporary} gzip on; gzip_types *;
                server {{ listen 127.0.0.1:{port} {secure}; root "{folder}"; {settings} }} }}"""
    )
    with _running([program, "-p", scratch, "-c", "nginx.conf", "-e", "error.log"], port):
        yield f"http{'s' if certificate else ''}://127.0.0.1:{port}"
