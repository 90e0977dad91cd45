"""The roles as separate processes."""

import pytest

from rig import telemetry
from rig.audit import check_published
from rig.load import SERVICES, deliver
from rig.processes import eventually
from rig.web import request

SHARED = "nats.partitions = 2\nredact.key = 'the same on every node of this cluster'\n"


class Cluster:
    def __init__(self, bench, settings, servers):
        self.broker = bench.broker(servers)

        def node(name, role, *flags):
            return bench.node(name, self.broker, SHARED + settings, "--role", role, *flags)

        self.ingest = [node(f"ingest-{number}", "ingest") for number in range(2)]
        self.detect = [node(f"detect-{number}", "detect", "--partition", str(number)) for number in range(2)]
        self.responder = node("respond", "respond")
        self.nodes = [*self.ingest, *self.detect, self.responder]
        for each in self.nodes:
            each.launch()
        for each in self.nodes:
            each.until_ready()
        bench.fleet.nodes = self.ingest

    def partitions_of(self, services):
        return {self.broker.partition_of(service) for service in services}


def test_killing_the_leader_and_a_node_of_each_role_loses_nothing_and_repeats_nothing(bench):
    fleet = bench.fleet
    cluster = Cluster(bench, fleet.settings('sleep 0.3; echo 0.1 > "$0"'), servers=3)
    broker, load = cluster.broker, bench.load(*cluster.ingest)
    streams = ["SIGNALS", "SIGNALS_1", "FINDINGS", "INJECT", "DECISIONS", "AUDIT"]
    for stream in ["SIGNALS", "FINDINGS"]:
        leader = {name: broker.leader_once_replicated(name) for name in streams}[stream]
        load.until_flowing()
        service = fleet.break_one()
        leader.kill()
        load.until_flowing()
        cluster.responder.until("incident.opened", service)
        leader.start()
    for node in [cluster.ingest[0], *cluster.detect, cluster.responder]:
        fleet.until_run(fleet.break_one())
        node.kill()
        fleet.break_one()
        load.until_flowing()
        node.start()
    fleet.until_run(fleet.break_one())

    load.check_counted_once(cluster.responder)
    fleet.check_acted_once(cluster.responder)
    check_published(cluster.responder, broker)
    assert cluster.partitions_of(SERVICES) == cluster.partitions_of(fleet.broken) == {0, 1}
    assert all(node.metric("signals_received_total") for node in cluster.ingest)
    assert all(node.is_ready() for node in cluster.nodes)


def root_cause(ingest, responder, chain):
    for path, body in telemetry.cascade(chain):
        deliver(ingest, path, body)
    eventually("the whole cascade", lambda: any(len(it["services"]) == 3 for it in responder.api("/incidents")))
    diagnosed = responder.until("incident.diagnosed")[-1]["data"]
    assert "missing_partitions" not in diagnosed
    [incident], suspect = responder.api("/incidents"), diagnosed["suspects"][0]
    return incident["services"][0], suspect["service"], suspect["cause"]


def test_a_cascade_across_partitions_is_one_incident_with_the_root_cause_of_one_node(bench):
    chain = ["web", "basket", "db"]
    alone = bench.daemon(None, "")
    expected = root_cause([alone], alone, chain)
    alone.kill()
    cluster = Cluster(bench, "", servers=3)
    assert root_cause(cluster.ingest, cluster.responder, chain) == expected == ("db", "db", "cpu")
    assert cluster.partitions_of(chain) == {0, 1}


def test_a_missing_partition_is_named_and_its_signals_wait(bench):
    fleet = bench.fleet
    cluster = Cluster(bench, fleet.settings(), servers=1)
    responder = cluster.responder
    cluster.detect[1].kill()
    services = [fleet.break_one() for _ in range(4)]
    eventually("faults in both partitions", lambda: cluster.partitions_of(services) == {0, 1})
    assert responder.until("incident.diagnosed")[0]["data"]["missing_partitions"] == [1]
    assert responder.api("/status")["unanswered_partitions"] == [1]
    assert cluster.partitions_of(event["service"] for event in responder.events("incident.opened")) == {0}

    cluster.detect[1].start()
    fleet.check_acted_once(responder)
    assert sorted(target for _, target in fleet.runs()) == services
    assert responder.api("/status")["unanswered_partitions"] == []


@pytest.mark.short
def test_findings_wait_while_no_responder_runs_and_no_other_takes_its_place(bench):
    fleet = bench.fleet
    cluster = Cluster(bench, fleet.settings(), servers=1)
    broker, responder = cluster.broker, cluster.responder
    twin, other, rival = (bench.node(name, broker, SHARED + fleet.settings()) for name in ["twin", "other", "rival"])
    twin.data = responder.data
    assert "another Sentinel is using the data directory" in twin.refusal("run", "--role", "respond")
    assert "nats.prefix" in other.refusal("run", "--role", "respond")
    assert "nats.prefix" in other.refusal("run", "--role", "respond", "--accept-log")
    assert "partition 0" in rival.refusal("run", "--role", "detect", "--partition", "0")
    responder.until("incident.resolved", fleet.break_one())

    responder.kill()
    lasting = fleet.break_one()
    # Nothing repeats this Finding, and the fault is over before a responder is back.
    for level in [0.95, 0.1]:
        deliver(cluster.ingest, "/v1/metrics", telemetry.gauges("level", {"brief": [telemetry.point(level)]}))
    eventually("waiting Findings", lambda: broker.info("FINDINGS").state.messages >= 3)
    assert "--accept-log" in other.refusal("run", "--role", "respond")
    responder.start()
    responder.until("incident.resolved", "brief")
    fleet.check_acted_once(responder)
    assert [target for _, target in fleet.runs()] == ["app-0", lasting]
    check_published(responder, broker)


def test_a_node_that_disagrees_with_the_others_is_refused(bench):
    broker = bench.broker()
    bench.daemon(broker, SHARED)
    odd = bench.node("odd", broker, SHARED.replace("partitions = 2", "partitions = 3"))
    assert "nats.partitions is 3 here, but 2" in odd.refusal("run", "--role", "ingest")


def test_after_repartitioning_the_log_goes_on_and_each_partition_finds_faults(bench):
    fleet, broker = bench.fleet, bench.broker()
    node = bench.daemon(broker, SHARED.replace("partitions = 2", "partitions = 1") + fleet.settings())
    fleet.nodes = [node]
    node.until("incident.resolved", fleet.break_one())
    node.kill()
    settings = node.folder / "sentinel.toml"
    settings.write_text(settings.read_text().replace("partitions = 1", "partitions = 2"))
    assert "--repartition" in node.refusal("run")

    node.start("--repartition")
    services = [fleet.break_one() for _ in range(4)]
    fleet.check_acted_once(node)
    assert {broker.partition_of(service) for service in services} == {0, 1}
    assert sorted(target for _, target in fleet.runs()) == fleet.broken
    check_published(node, broker)


def test_each_role_that_starts_before_nats_gets_ready_with_no_traffic(bench):
    broker = bench.broker()
    broker.servers[0].kill()
    nodes = [bench.node(role, broker, SHARED, "--role", role) for role in ["ingest", "detect", "respond"]]
    for node in nodes:
        node.launch()
    eventually("each to say that it is not ready", lambda: {request(n.admin, "/readyz").status for n in nodes} == {503})
    broker.servers[0].start()
    for node in nodes:
        node.until_ready()
