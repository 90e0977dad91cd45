"""Real nats-servers, and what an outside client sees in them."""

import asyncio
import json
import os
import shutil
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TypeVar

import nats
from nats.aio.client import Client

from .processes import PATIENCE, Process, eventually, free_port

T = TypeVar("T")


class Server(Process):
    def __init__(self, folder: Path, host: str = "127.0.0.1", wrapper: Sequence[str] = ()) -> None:
        super().__init__(folder)
        self.name, self.host, self.port, self.wrapper = folder.name, host, free_port(), wrapper
        self.url, self.route = f"nats://{host}:{self.port}", f"nats://{host}:{free_port()}"
        self.flags: list[str] = []

    def start(self) -> None:
        wanted = os.environ.get("NATS_SERVER", "nats-server")
        program = shutil.which(wanted, path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, f"{wanted} is missing; install it, or set NATS_SERVER"
        self.spawn([*self.wrapper, program, "-js", "-a", self.host, "-p", str(self.port), "-sd", self.folder, *self.flags])

    def erase(self) -> None:
        self.kill()
        shutil.rmtree(self.folder / "jetstream")


class Broker:
    """One server, or a cluster."""

    def __init__(self, servers: list[Server]) -> None:
        self.servers, self.url = servers, ",".join(server.url for server in servers)
        if len(servers) > 1:
            self._form_cluster()
        else:
            servers[0].start()
            self._ask("JetStream", lambda client: client.jetstream().account_info())

    def _form_cluster(self) -> None:
        """A new cluster of NATS 2.10 at times leaves a server out of JetStream, and does not add it later."""
        routes = ",".join(server.route for server in self.servers)
        for _ in range(4):
            for server in self.servers:
                server.flags = ["-n", server.name, "--cluster_name", "c", "--cluster", server.route, "--routes", routes]
                server.start()
            if self._is_whole():
                return
            for server in self.servers:
                server.erase()
        raise AssertionError("NATS did not form a cluster of all its servers")

    def _is_whole(self) -> bool:
        async def place(client: Client) -> None:
            await client.jetstream().add_stream(name="PROBE", num_replicas=len(self.servers))
            await client.jetstream().delete_stream("PROBE")

        try:
            self._ask("a replica on each server", place, patience=30)
        except AssertionError:
            return False
        return True

    def _ask(self, what: str, question: Callable[[Client], Awaitable[T]], patience: float = PATIENCE) -> T:
        """Tries again through restarts and elections."""

        async def complain(error: Exception) -> None:
            last_error[:] = [error]

        async def once() -> tuple[T] | None:
            urls = [server.url for server in self.servers if server.is_alive()]
            try:
                client = await nats.connect(urls, error_cb=complain, max_reconnect_attempts=1, reconnect_time_wait=0.1)
                try:
                    return (await question(client),)
                finally:
                    await client.close()
            except (nats.errors.Error, OSError, TimeoutError) as error:
                return await complain(error)

        last_error: list[Exception] = []
        try:
            return eventually(what, lambda: asyncio.run(once()), patience)[0]
        except AssertionError as error:
            raise AssertionError(f"{error}: {last_error!r}") from None

    def publish(self, subject: str, *payloads: bytes | dict) -> None:
        async def send(client: Client) -> None:
            for payload in payloads:
                await client.publish(subject, json.dumps(payload).encode() if isinstance(payload, dict) else payload)
            await client.flush()

        self._ask(f"a publish on {subject}", send)

    def api(self, subject: str, body: dict | None = None) -> dict:
        """JetStream's own answer, with nothing left out by a client."""
        payload = json.dumps(body or {}).encode()
        return json.loads(self._ask(subject, lambda client: client.request(f"$JS.API.{subject}", payload, 5)).data)

    def take_unfinished(self, stream: str, consumer: str) -> bytes:
        """Takes a message as a reader would that then dies."""
        subject = f"$JS.API.CONSUMER.MSG.NEXT.SENTINEL_{stream}.{consumer}"
        return self._ask(f"a message for {consumer}", lambda client: client.request(subject, b"1", old_style=True)).data

    def info(self, stream: str) -> nats.js.api.StreamInfo:
        return self._ask(stream, lambda client: client.jetstream().stream_info(f"SENTINEL_{stream}", ">"))

    def messages(self, stream: str, subject_starts: tuple[str, ...] = ("",)) -> list[bytes]:
        async def read(client: Client) -> list[bytes]:
            jetstream, name = client.jetstream(), f"SENTINEL_{stream}"
            state = (await jetstream.stream_info(name)).state
            stored = [await jetstream.get_msg(name, state.first_seq + n) for n in range(state.messages)]
            return [message.data for message in stored if message.subject.startswith(subject_starts)]

        return self._ask(f"the messages of {stream}", read)

    def leader_once_replicated(self, stream: str) -> Server:
        def leader() -> Server | None:
            cluster = self.info(stream).cluster
            current = [replica for replica in cluster.replicas or [] if replica.current and not replica.offline]
            leaders = (server for server in self.servers if server.name == cluster.leader)
            return next(leaders, None) if len(current) == len(self.servers) - 1 else None

        return eventually(f"a leader and every replica of {stream}", leader)

    def partition_of(self, service: str) -> int:
        """Of two, for a service whose Signals have been stored."""
        # A batch's fourth field.
        field = bytes([4 << 3 | 2, len(service)]) + service.encode()
        return int(any(field in it for it in self.messages("SIGNALS_1", ("sentinel.signals.", "sentinel.batches."))))
