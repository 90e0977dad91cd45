"""Machines on a switch, each a network namespace. The switch is this process's namespace, which must be its own."""

import subprocess
from pathlib import Path

from .processes import Process, eventually

SWITCH = "192.0.2.254"


def run(script: str, *wrapper: str) -> None:
    subprocess.run([*wrapper, "sh", "-ec", script], check=True)


def make_switch() -> None:
    run(f"ip link set lo up; ip link add switch type bridge; ip address add {SWITCH}/24 dev switch; ip link set switch up")


class Machine(Process):
    def __init__(self, folder: Path, number: int) -> None:
        super().__init__(folder)
        self.address = f"192.0.2.{number + 1}"
        self.spawn(["unshare", "--net", "sh", "-c", "echo up && exec sleep 3600"])
        assert eventually("the machine", self.log.read_text) == "up\n"
        self.wrapper = ["nsenter", f"--target={self.child.pid}", "--net"]
        run(f"ip link add port{number} type veth peer name eth0 netns {self.child.pid}; ip link set port{number} master switch up")
        run(f"ip link set lo up; ip address add {self.address}/24 dev eth0; ip link set eth0 up", *self.wrapper)

    def cut_from(self, *addresses: str) -> None:
        """Packets vanish both ways, so neither side is told."""
        listed = ", ".join(addresses)
        chains = [
            f"chain {hook} {{ type filter hook {hook} priority 0; ip {side} {{ {listed} }} drop; }};"
            for hook, side in [("input", "saddr"), ("output", "daddr")]
        ]
        run(f"nft 'table ip cut {{ {' '.join(chains)} }}'", *self.wrapper)

    def heal(self) -> None:
        run("nft flush ruleset", *self.wrapper)
