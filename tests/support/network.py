"""A switch inside a network namespace, with the coordinator on it and a host for each rank."""

import os
import sys

from programs import REPO, in_own_network, run

HOST = "10.7.0.1"
# Runs in a rank's new namespaces: joins the bridge of its parent's, and takes a host name.
_PLUG_IN = """
    outside="nsenter --net=/proc/$PPID/ns/net"
    $outside ip link add "port$RANK" type veth peer name eth0 netns $$
    $outside ip link set "port$RANK" master switch up
    ip address add "10.7.0.1$RANK/24" dev eth0 && ip link set eth0 up && ip link set lo up
    hostname "node-$RANK"
    exec "$@"
"""


def run_on_own_switch(script, folder):
    """Runs the file in a new network namespace. It must print "done". Returns its output."""
    variables = os.environ | {"PYTHONPATH": str(REPO / "tests/support")}
    command = in_own_network(sys.executable, script, folder)
    # SHARDKEEP_ROUNDS makes a test as long as its user wants.
    output = run(
        *command, env=variables, timeout=None if "SHARDKEEP_ROUNDS" in variables else 200
    ).stdout
    assert "done" in output
    return output


def make_switch():
    # With no address of its own it would borrow a port's, and that port could not be cut off.
    run("ip", "link", "add", "switch", "address", "02:00:00:00:00:01", "type", "bridge")
    run("ip", "address", "add", f"{HOST}/24", "dev", "switch")
    run("ip", "link", "set", "switch", "up")


def on_own_host(rank):
    return ["unshare", "--net", "--uts", "sh", "-ec", _PLUG_IN, "sh"]


def set_link(rank, up):
    """A cut link drops packets in silence: both ends still have their carrier."""
    run("ip", "link", "set", f"port{rank}", *(["master", "switch"] if up else ["nomaster"]))
