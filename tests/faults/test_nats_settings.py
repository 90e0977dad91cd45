"""NATS as an operator has set it up: with limits, permissions, a domain, and settings of their own on a stream."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from rig import telemetry
from rig.audit import check_published
from rig.broker import Broker, Server
from rig.load import deliver
from rig.processes import eventually, free_port
from test_cluster import Cluster

PERMISSIONS = Path(__file__).parents[2] / "deploy/nats/permissions.conf"


def configured(bench, text, name="nats"):
    server = bench.keep(Server(bench.folder / name))
    shutil.copy(PERMISSIONS, server.folder)
    (server.folder / "nats.conf").write_text(text)
    server.flags = ["-c", str(server.folder / "nats.conf")]
    return server


def account(limits):
    return f"accounts {{ A {{ jetstream {{ {limits} }}, users [{{ user: a, password: a }}] }} }}\nno_auth_user: a\n"


@pytest.mark.short
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (account("max_file: 1GiB"), "max_storage is 1073741824"),
        (account("max_streams: 4"), "max_streams is 4"),
        (account("max_consumers: 1"), "max_consumers is 1"),
        ("jetstream { max_file_store: 1GiB }", "insufficient storage"),
        ('jetstream { limits { duplicate_window: "2m" } }', "duplicates window"),
    ],
)
def test_check_fails_where_run_could_not_work_and_leaves_nothing(bench, text, cause):
    broker = Broker([configured(bench, text)])
    assert cause in bench.node("daemon", broker, "").refusal("check", "--connect")
    assert broker.api("STREAM.NAMES")["total"] == 0


@pytest.mark.short
def test_it_works_within_a_small_account_and_a_small_pull(bench):
    broker, fleet = Broker([configured(bench, account("max_file: 1GiB") + "jetstream { limits { max_request_batch: 5 } }")]), bench.fleet
    settings = "nats.signals_max_bytes = 500_000_000\n" + fleet.settings()
    bench.node("before", broker, settings).cli("check", "--connect")
    assert broker.api("STREAM.NAMES")["total"] == 0
    daemon = bench.daemon(broker, settings)
    daemon.until("incident.resolved", fleet.break_one())
    daemon.cli("check", "--connect")


@pytest.mark.short
def test_an_update_keeps_what_the_operator_set_on_a_stream(bench):
    broker = bench.broker()
    daemon = bench.daemon(broker, "nats.signals_max_bytes = 100_000_000\n")
    daemon.stop()
    # NATS 2.9 knows only the first.
    theirs = {"max_msgs": 10**9, "compression": "s2", "metadata": {"owner": "platform"}}
    before = broker.api("STREAM.INFO.SENTINEL_SIGNALS")["config"] | theirs
    before = broker.api("STREAM.UPDATE.SENTINEL_SIGNALS", before)["config"]
    settings = daemon.folder / "sentinel.toml"
    settings.write_text(settings.read_text().replace("100_000_000", "200_000_000"))
    daemon.start()

    assert before["max_msgs"] == 10**9
    assert broker.api("STREAM.INFO.SENTINEL_SIGNALS")["config"] == before | {"max_bytes": 200_000_000}


def test_a_domain_reaches_jetstream_across_a_leaf_node(bench):
    port, fleet = free_port(), bench.fleet
    hub = Broker([configured(bench, f"jetstream {{ domain: hub }}\nleafnodes {{ listen: 127.0.0.1:{port} }}", "hub")])
    leaf = configured(bench, f'jetstream {{ domain: edge }}\nleafnodes {{ remotes [{{ url: "nats://127.0.0.1:{port}" }}] }}', "leaf")
    edge = Broker([leaf])
    daemon = bench.daemon(edge, "nats.domain = 'hub'\n" + fleet.settings())
    daemon.until("incident.resolved", fleet.break_one())

    check_published(daemon, hub)
    assert edge.api("STREAM.NAMES")["total"] == 0


@pytest.mark.short
def test_every_role_works_under_exactly_the_documented_permissions(bench, monkeypatch):
    sentinel = "{ user: sentinel, password: permitted, permissions: { include ./permissions.conf } }"
    server = configured(bench, f"authorization {{ users [{sentinel}, {{ user: a, password: a }}] }}\nno_auth_user: a\n")
    broker, fleet = Broker([server]), bench.fleet
    monkeypatch.setattr(bench, "broker", lambda _: broker)
    user = "nats.user = 'sentinel'\nnats.password = 'permitted'\n"
    bench.node("before", broker, user).cli("check", "--connect")
    cluster = Cluster(bench, user + fleet.settings().replace("enabled = false", "enabled = true"), servers=1)
    responder = cluster.responder
    for path, body in telemetry.cascade(["web", "basket", "db"]):
        deliver(cluster.ingest, path, body)
    broker.publish("sentinel.inject.incident", {"service": "told", "summary": "by a person"})
    broker.publish("sentinel.inject.signal", {"kind": "metric", "service": "injected", "name": "level", "value": 1})
    for service in ["told", "injected", fleet.break_one()]:
        responder.until("incident.opened", service)
    eventually("the cascade", lambda: any(len(it["services"]) == 3 for it in responder.api("/incidents")))
    fleet.check_acted_once(responder)
    settings = responder.folder / "sentinel.toml"
    settings.write_text("nats.signals_max_bytes = 200_000_000\n" + settings.read_text())
    responder.start()

    check_published(responder, broker)
    assert broker.info("INJECT").state.messages == 0
    assert broker.info("SIGNALS_1").config.max_bytes == 200_000_000
    assert "Violation" not in server.log.read_text()


def test_check_refuses_replicas_that_a_split_network_would_set_apart(bench):
    broker = bench.broker(3)
    node = bench.node("daemon", broker, "nats.signals_max_bytes = 100_000_000\n")
    if "v2.9." in subprocess.check_output([os.environ.get("NATS_SERVER", "nats-server"), "--version"], text=True):
        assert "needs nats-server 2.10" in node.refusal("check", "--connect")
    else:
        eventually("a leader", lambda: "error" not in broker.api("INFO"))
        node.cli("check", "--connect")
