"""NATS killed, paused and emptied, and subscribers that stop reading."""

import http.client
import socket

import pytest

from rig import telemetry
from rig.audit import check_published
from rig.load import deliver
from rig.processes import PATIENCE, eventually
from rig.relay import PullLosingRelay
from rig.web import request


@pytest.mark.parametrize("fault", [pytest.param("killed", marks=pytest.mark.short), "paused"])
def test_an_outage_of_nats_loses_nothing_and_counts_nothing_twice(bench, fault):
    broker, fleet = bench.broker(), bench.fleet
    [server] = broker.servers
    fail, mend = (server.kill, server.start) if fault == "killed" else (server.freeze, server.thaw)
    daemon = bench.daemon(broker, fleet.settings())
    load = bench.load(daemon)
    for outage in range(3 if fault == "killed" else 2):
        fleet.break_one()
        load.until_flowing()
        fail()
        load.until_refused()
        eventually("/readyz to fail", lambda: not daemon.is_ready())
        assert request(daemon.admin, "/healthz").status == 200
        daemon.api("/incidents", {"service": f"told-{outage}", "summary": "its Events must wait"})
        mend()
    fleet.until_run(fleet.break_one())

    load.check_counted_once(daemon)
    fleet.check_acted_once(daemon)
    check_published(daemon, broker)


def test_windows_and_waiting_events_outlast_an_emptied_nats(bench):
    broker, fleet = bench.broker(), bench.fleet
    [server] = broker.servers
    daemon = bench.daemon(broker, fleet.settings())
    load = bench.load(daemon)
    daemon.until("incident.resolved", fleet.break_one())
    load.until_flowing(1000)
    # What is still unread goes with the store, and so do the Events that NATS had.
    load.close()
    daemon.until_caught_up()
    check_published(daemon, broker)
    server.erase()
    load.resume()
    load.until_refused()
    first_unsent = len(daemon.entries())
    daemon.api("/incidents", {"service": "told", "summary": "its Events must wait"})
    server.start()
    fleet.until_run(fleet.break_one())
    load.until_flowing()

    load.check_counted_once(daemon)
    fleet.check_acted_once(daemon)
    check_published(daemon, broker, first_unsent)


def test_a_pull_that_nats_drops_is_made_again_and_is_no_outage(bench):
    broker, fleet = bench.broker(), bench.fleet
    relay = bench.keep(PullLosingRelay(broker.servers[0]))
    daemon = bench.daemon(None, f"nats.url = '{relay.url}'\n" + fleet.settings())
    daemon.until("incident.resolved", fleet.break_one())
    readers = [b"SENTINEL_SIGNALS.detect-0", b"SENTINEL_FINDINGS.findings"]
    eventually("each reader to go on after a lost pull", lambda: all(relay.lost[it] >= 2 for it in readers))

    assert "cannot read" not in daemon.log.read_text()


def narrow_connection(port):
    """Its buffers fill after little data."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
    connection.settimeout(PATIENCE)
    connection.connect(("127.0.0.1", port))
    return connection


def subscribe(bench, daemon, path):
    connection = bench.keep(http.client.HTTPConnection("127.0.0.1", daemon.admin))
    connection.sock = narrow_connection(daemon.admin)
    connection.request("GET", path, headers={"authorization": f"Bearer {daemon.token()}"})
    response = connection.getresponse()
    assert response.status == 200
    return response


def test_stalled_subscribers_hold_up_nothing_and_one_that_wakes_misses_no_event(bench):
    broker, fleet = bench.broker(), bench.fleet
    daemon = bench.daemon(broker, fleet.settings())
    on_nats = bench.keep(narrow_connection(broker.servers[0].port))
    on_nats.sendall(b'CONNECT {"verbose":false}\r\nSUB sentinel.decisions.> 1\r\nSUB sentinel.signals.> 2\r\n')
    paths = ["/api/v1/events?from=0", "/api/v1/events?from=0", "/api/v1/signals"]
    waking, *_asleep = [subscribe(bench, daemon, path) for path in paths]
    load = bench.load(daemon)
    for _ in range(100):
        deliver([daemon], "/v1/logs", telemetry.logs({"bulk": ["filler " * 5000]}))
    injections = [{"service": f"told-{n}", "summary": "long " * 400, "severity": "low"} for n in range(150)]
    broker.publish("sentinel.inject.incident", *injections)
    daemon.until("incident.escalated", count=len(injections))
    fleet.until_run(fleet.break_one())

    load.check_counted_once(daemon)
    fleet.check_acted_once(daemon)
    check_published(daemon, broker)
    entries = daemon.entries()
    heard = (line.removeprefix(b"data: ").rstrip() for line in waking if line.startswith(b"data: "))
    assert [next(heard) for _ in entries] == entries
    daemon.stop()


def test_a_tail_that_starts_before_nats_keeps_to_its_small_max_payload(bench):
    broker, log, limits = bench.broker(), bench.folder / "app.log", bench.folder / "nats.conf"
    [server] = broker.servers
    server.kill()
    log.write_text("".join(f"INFO line {number} of a backlog\n" for number in range(20_000)))
    limits.write_text("max_payload: 131072\n")
    daemon = bench.node("daemon", broker, f"tail.app.path = '{log}'\n")
    daemon.launch()
    eventually("the daemon to listen", lambda: request(daemon.admin, "/healthz").status == 200)
    server.flags = ["-c", str(limits)]
    server.start()

    eventually("every line", lambda: daemon.metric("signals_processed_total") == 20_000)


def test_a_stream_that_nats_refuses_is_explained_by_what_was_asked(bench):
    node = bench.node("daemon", None, f"nats.url = '{bench.broker().url}'\nnats.replicas = 3\n")
    node.launch()
    eventually("the warning", lambda: "cannot set up the stream" in node.log.read_text())
    assert "with nats.replicas = 3" in node.log.read_text()
    assert "-js" not in node.log.read_text()
