"""Runs the TLS recipe across network namespaces, with and without a delay on every link.

    sudo python -m benchmarks.network

Needs Linux, root, iproute2, openssl, vde-switch and vde-wirefilter. The hosts, and the bridge
between them, live in namespaces of their own, with no route to any real network.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

RECIPE = Path(__file__).parents[1] / "cluster" / "tls"
HOSTS = {"scheduler": "10.77.0.1", "driver": "10.77.0.2", "a": "10.77.0.3", "b": "10.77.0.4"}
SCHEDULER = f"tls://{HOSTS['scheduler']}:8786"


class Network(ExitStack):
    """A namespace for each host, and one for the switch."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def build(self, delay):
        self._add("switch")
        self.ip("switch", "link add main type bridge", "link set main up")
        for host, address in HOSTS.items():
            self._add(host)
            peer = f"peer name eth0 netns {self._name(host)}"
            self.ip("switch", f"link add v-{host} type veth {peer}", f"link set v-{host} up")
            self.ip(host, f"addr add {address}/24 dev eth0", "link set eth0 up", "link set lo up")
            bridge = self._delayed_bridge(host, delay) if delay else "main"
            self.ip("switch", f"link set v-{host} master {bridge}")

    def ip(self, host, *commands):
        for command in commands:
            subprocess.run(["ip", "-n", self._name(host), *command.split()], check=True)

    def command(self, host, *words):
        return ["ip", "netns", "exec", self._name(host), *map(str, words)]

    def start(self, host, *words):
        log = self.enter_context(open(self.folder / f"{host}.log", "a"))  # noqa: SIM115
        streams = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
        process = subprocess.Popen(self.command(host, *words), start_new_session=True, **streams)
        self.callback(process.wait)
        self.callback(os.killpg, process.pid, signal.SIGKILL)

    def output(self, host, *words):
        return subprocess.check_output(self.command(host, *words), text=True, timeout=300)

    def _name(self, host):
        return f"dprox-{os.getpid()}-{host}"

    def _add(self, host):
        subprocess.run(["ip", "netns", "add", self._name(host)], check=True)
        self.callback(subprocess.run, ["ip", "netns", "delete", self._name(host)])

    def _delayed_bridge(self, host, delay):
        """A bridge of the host's own, joined to the main one by a wire with a delay each way."""
        bridge, socket = f"br-{host}", self.folder / f"wire-{host}"
        self.ip("switch", f"link add {bridge} type bridge", f"link set {bridge} up")
        for tap, master in ((f"a-{host}", bridge), (f"b-{host}", "main")):
            self.ip("switch", f"tuntap add {tap} mode tap", f"link set {tap} master {master} up")
        self.start("switch", "vde_switch", "--hub", "--tap", f"a-{host}", "--sock", socket)
        time.sleep(0.3)
        self.start("switch", "wirefilter", "-v", f"{socket}:tap://b-{host}", "-d", delay)
        return bridge


def measure(delay, folder):
    with Network(folder) as network:
        network.build(delay)
        keys = folder / "keys"
        subprocess.run([RECIPE / "certificates.sh", keys], check=True, capture_output=True)
        network.start("scheduler", RECIPE / "scheduler.sh", keys, HOSTS["scheduler"])
        for host in "ab":
            options = ["--nthreads", "1", "--local-directory", folder]
            addresses = HOSTS["scheduler"], HOSTS[host]
            network.start(host, RECIPE / "worker.sh", keys, *addresses, *options)
        drive = [sys.executable, "-m", "benchmarks.traffic", "--scheduler", SCHEDULER]
        secured = RECIPE / "with-tls.sh", keys
        result = json.loads(network.output("driver", *secured, *drive, "--workers", 2))
        result["refuses_other_keys"] = refuses_other_keys(network, folder)
        result["listening"] = {host: listening(network, host) for host in ("scheduler", "a")}
    return {"delay_ms": delay, **result}


def refuses_other_keys(network, folder):
    subprocess.run([RECIPE / "certificates.sh", folder / "other"], check=True, capture_output=True)
    (folder / "other" / "ca.pem").write_bytes((folder / "keys" / "ca.pem").read_bytes())
    return connects(network, folder / "keys") and not connects(network, folder / "other")


def connects(network, keys):
    connect = f"import distributed; distributed.Client('{SCHEDULER}', timeout=5).close()"
    command = network.command("driver", RECIPE / "with-tls.sh", keys, sys.executable, "-c", connect)
    return subprocess.run(command, capture_output=True).returncode == 0


def listening(network, host):
    return [line.split()[3] for line in network.output(host, "ss", "-Hltn").splitlines()]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--delays", type=int, nargs="+", default=[0, 20], metavar="MS")
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    for delay in parser.parse_args().delays:
        with tempfile.TemporaryDirectory(prefix="dprox-network-") as folder:
            print(json.dumps(measure(delay, Path(folder))), flush=True)


if __name__ == "__main__":
    main()
