"""What a ROS 2 node takes from its surroundings: `--ros-args` and ROS's environment variables."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from xml.sax.saxutils import quoteattr

from pointdet.errors import ConfigError

_NAME = re.compile(r"(/[A-Za-z_]\w*)+", re.ASCII)
_RANGES = "SUBNET", "LOCALHOST", "OFF", "SYSTEM_DEFAULT"
_VENDORS = "1.1,1.15,1.16"  # RTI's, eProsima's and Eclipse's ids
_LAST_DOMAIN = 232  # Higher ones would need ports past 65,535.


@dataclass(frozen=True)
class RosArguments:
    """A node's name, namespace, remappings and clock."""

    node: str = "pointdet"
    namespace: str = ""  # with a slash before it, unless it is the root
    remappings: tuple[tuple[str, str], ...] = ()
    use_sim_time: bool = False

    @classmethod
    def parse(cls, words: Sequence[str]) -> "RosArguments":
        """Reads what follows `--ros-args` on a command line."""
        rules, use_sim_time = [], False
        rest = (word for word in words if word not in ("--ros-args", "--"))
        for option in rest:
            rule = next(rest, "")
            name, _, value = rule.partition(":=")
            if option in ("-r", "--remap") and name and value:
                rules.append((name, value))
            elif option in ("-p", "--param") and re.fullmatch(
                "use_sim_time:=(?i:true|false)", rule
            ):
                use_sim_time = value.lower() == "true"
            else:
                raise ConfigError(
                    f"--ros-args has `{option} {rule}`. It takes `-r FROM:=TO` and "
                    "`-p use_sim_time:=true`; pointdet's own options come before it."
                )
        special = dict(reversed(rules))  # The first rule for a name stands.
        node = special.get("__node") or special.get("__name") or cls.node
        namespace = f"/{special.get('__ns', '').strip('/')}".rstrip("/")
        remappings = tuple(rule for rule in rules if not rule[0].startswith("__"))
        arguments = cls(node, namespace, remappings, use_sim_time)
        arguments.resolve("~")
        return arguments

    def resolve(self, name: str) -> str:
        """Returns a topic's full name after remapping."""
        full = self._expanded(name)
        targets = (to for source, to in self.remappings if self._expanded(source) == full)
        return self._expanded(next(targets, full))

    def _expanded(self, name: str) -> str:
        if name.startswith("~"):
            name = self.node + name[1:]
        full = name if name.startswith("/") else f"{self.namespace}/{name}"
        if not _NAME.fullmatch(full):
            raise ConfigError(
                f"{full!r} is not a name in ROS 2. Expected letters, digits and underscores "
                "between slashes, such as /lidar/points."
            )
        return full


def domain_id(variables: Mapping[str, str]) -> int:
    written = variables.get("ROS_DOMAIN_ID", "").strip() or "0"
    if not re.fullmatch("[0-9]{1,3}", written) or int(written) > _LAST_DOMAIN:
        raise ConfigError(f"ROS_DOMAIN_ID is {written!r}. Expected 0 to {_LAST_DOMAIN}.")
    return int(written)


def dds_config(variables: Mapping[str, str]) -> str:
    """Returns Cyclone DDS's configuration. A user's own, in CYCLONEDDS_URI, has the last word."""
    _refuse_unreachable(variables)
    reach = variables.get("ROS_AUTOMATIC_DISCOVERY_RANGE") or "SUBNET"
    if reach not in _RANGES:
        raise ConfigError(
            f"ROS_AUTOMATIC_DISCOVERY_RANGE is {reach!r}. Expected one of: {', '.join(_RANGES)}."
        )
    peers = [peer for peer in variables.get("ROS_STATIC_PEERS", "").split(";") if peer]
    general = discovery = ""
    if variables.get("ROS_LOCALHOST_ONLY") == "1":
        general = '<Interfaces><NetworkInterface address="127.0.0.1"/></Interfaces>'
        peers = ["127.0.0.1"]
    elif reach in ("LOCALHOST", "OFF"):
        general = "<AllowMulticast>false</AllowMulticast>"
        peers = ["127.0.0.1", *peers] if reach == "LOCALHOST" else []
    elif reach == "SYSTEM_DEFAULT":
        peers = []
    if reach == "OFF":
        discovery = f"<Tag>discovery_off_{os.getpid()}</Tag>"
    # Without multicast, a node that starts later is found only by asking again and again.
    listed = "".join(f'<Peer address={quoteattr(peer)} PruneDelay="inf"/>' for peer in peers)
    discovery += (
        f"<Peers>{listed}</Peers><SPDPInterval>1s</SPDPInterval>"
        "<ParticipantIndex>auto</ParticipantIndex>"
        "<MaxAutoParticipantIndex>99</MaxAutoParticipantIndex>"
    )
    # A cloud comes as one burst of datagrams, which must fit into the socket's buffer.
    internal = '<SocketReceiveBufferSize max="16MiB"/>'
    # ROS matches types by name, and Cyclone cannot read Fast DDS's descriptions of them.
    by_name = f"<IgnoreTypeInformation>{_VENDORS}</IgnoreTypeInformation>"
    return (
        f"<CycloneDDS><Domain><General>{general}</General><Discovery>{discovery}</Discovery>"
        f"<Internal>{internal}</Internal><Compatibility>{by_name}</Compatibility>"
        "</Domain></CycloneDDS>,"
    ) + variables.get("CYCLONEDDS_URI", "")


def _refuse_unreachable(variables: Mapping[str, str]) -> None:
    unreachable = {
        "RMW_IMPLEMENTATION": "zenoh" in variables.get("RMW_IMPLEMENTATION", ""),
        "ROS_DISCOVERY_SERVER": bool(variables.get("ROS_DISCOVERY_SERVER")),
        "ROS_SECURITY_ENABLE": variables.get("ROS_SECURITY_ENABLE") == "true",
    }
    for name, found in unreachable.items():
        if found:
            raise ConfigError(
                f"{name} is {variables[name]}, but `pointdet ros` speaks plain DDS with its usual "
                "discovery. Unset it, or call pointdet.LiveDetector from a node of your own."
            )
