"""Stands before a nats-server, and loses requests for messages, as release 2.9 at times does."""

import socket
import threading
from collections import Counter
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer

from .broker import Server


class PullLosingRelay(ThreadingTCPServer):
    """Loses every fifth pull of each consumer."""

    daemon_threads = True

    def __init__(self, server: Server) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.url = ("127.0.0.1", server.port), f"nats://127.0.0.1:{self.server_address[1]}"
        self.pulls: Counter[bytes] = Counter()
        self.lost: Counter[bytes] = Counter()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def loses(self, subject: bytes) -> bool:
        consumer = subject.removeprefix(b"$JS.API.CONSUMER.MSG.NEXT.")
        if consumer == subject:
            return False
        self.pulls[consumer] += 1
        is_lost = self.pulls[consumer] % 5 == 0
        self.lost[consumer] += is_lost
        return is_lost

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(StreamRequestHandler):
    def handle(self) -> None:
        with suppress(OSError), socket.create_connection(self.server.upstream) as upstream:
            threading.Thread(target=self._answer, args=(upstream,), daemon=True).start()
            for line in self.rfile:
                words = line.split()
                payload = self.rfile.read(int(words[-1]) + 2) if words[0] in (b"PUB", b"HPUB") else b""
                if not (payload and self.server.loses(words[1])):
                    upstream.sendall(line + payload)

    def _answer(self, upstream: socket.socket) -> None:
        with suppress(OSError):
            while data := upstream.recv(65536):
                self.connection.sendall(data)
