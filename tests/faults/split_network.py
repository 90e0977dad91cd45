"""Three NATS nodes, cut apart while Sentinel works. `test_split_network.py` runs this in a namespace of its own."""

import sys
import time
from pathlib import Path

from rig import load as loads
from rig.audit import check_published
from rig.bench import Bench
from rig.broker import Broker, Server
from rig.network import SWITCH, Machine, make_switch
from rig.node import Node

STREAMS = ["SIGNALS", "FINDINGS", "INJECT", "DECISIONS", "AUDIT"]
REDACTION = "redact.key = 'the same on every node of this cluster'\n"
# A service's silence counts once it has reported for 120 s, and after 60 s.
ACQUAINTANCE, LONGER_THAN_A_SILENCE = 130, 80


def main(bench: Bench, sits_out_a_silence: bool) -> None:
    make_switch()
    machines = [bench.keep(Machine(bench.folder / f"machine-{number}", number)) for number in range(3)]
    servers = [bench.keep(Server(bench.folder / f"nats-{n}", it.address, it.wrapper)) for n, it in enumerate(machines)]
    broker, fleet = Broker(servers), bench.fleet
    settings = fleet.settings('sleep 1; echo 0.1 > "$0"').replace("enabled = false", "enabled = true")
    daemon = bench.daemon(broker, REDACTION + settings)
    # Each server has an ingest node that knows no other, so one is always on the losing side.
    for server in servers:
        pinned = f"nats.url = '{server.url}'\nnats.replicas = 3\n{REDACTION}{loads.SETTINGS}"
        fleet.nodes.append(bench.keep(Node(bench.folder / f"ingest-{server.name}", pinned, ["--role", "ingest"])))
        fleet.nodes[-1].start()
    load, began = bench.load(*fleet.nodes), time.monotonic()
    for service in ["steady", "stopping"]:
        fleet.set(service, 0.1)

    def others(machine: Machine) -> list[str]:
        return [other.address for other in machines if other is not machine]

    # A leader loses its peers, while its clients still reach it. Then one loses its clients too.
    for stream, also in [("SIGNALS", []), ("FINDINGS", []), ("SIGNALS", [SWITCH])]:
        leader = machines[servers.index({name: broker.leader_once_replicated(name) for name in STREAMS}[stream])]
        load.until_flowing()
        fleet.until_run(fleet.break_one())
        leader.cut_from(*others(leader), *also)
        service = fleet.break_one()
        load.until_refused()
        load.until_flowing(20)
        leader.heal()
        fleet.until_run(service)

    if sits_out_a_silence:
        time.sleep(max(0.0, began + ACQUAINTANCE - time.monotonic()))
        load.close()
        for machine in machines:
            machine.cut_from(*others(machine))
        time.sleep(LONGER_THAN_A_SILENCE)
        fleet.set("stopping", "")
        for machine in machines:
            machine.heal()
        daemon.until_ready()
        broker.leader_once_replicated("SIGNALS")

    load.check_counted_once(daemon)
    fleet.check_acted_once(daemon)
    check_published(daemon, broker)
    if sits_out_a_silence:
        daemon.until("incident.opened", "stopping")
    silent = [event["service"] for event in daemon.events("incident.opened") if event["data"]["rule"] == "silence"]
    assert silent == (["stopping"] if sits_out_a_silence else []), silent


if __name__ == "__main__":
    with Bench(Path(sys.argv[1])) as whole:
        main(whole, sits_out_a_silence=sys.argv[2] == "long")
