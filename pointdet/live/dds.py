"""ROS 2 topics over Cyclone DDS. Messages pass through as bytes, which rosbags reads and writes."""

import os
import time
from collections.abc import Callable
from functools import cache
from threading import Event, Thread
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from cyclonedds.builtin import BuiltinDataReader, BuiltinTopicDcpsPublication
from cyclonedds.core import (
    DDSException,
    InstanceState,
    ReadCondition,
    SampleState,
    ViewState,
    WaitSet,
)
from cyclonedds.domain import Domain, DomainParticipant
from cyclonedds.idl import make_idl_struct, types
from cyclonedds.pub import DataWriter
from cyclonedds.qos import Policy, Qos
from cyclonedds.sub import DataReader
from cyclonedds.topic import Topic
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_typestore

from pointdet.conversion.ros_messages import serialize, typestore
from pointdet.errors import SetupError
from pointdet.live.environment import RosArguments, dds_config, domain_id
from pointdet.live.inbox import Received

_ANY = SampleState.Any | ViewState.Any | InstanceState.Any
_WAKE_NS = 100_000_000  # The receiving thread looks this often whether it is to end.
_DEPTH = 100  # messages that a reader holds for that thread
_CDR = Policy.DataRepresentation(use_cdrv0_representation=True)
_GRAPH = "rmw_dds_common/msg/ParticipantEntitiesInfo"
_PRIMITIVES = {"bool": bool, "string": str, "char": types.uint8}


class Offer(NamedTuple):
    """What a publisher offers. A reader that asks for just this gets all that it can give."""

    topic: str
    type: str
    reliable: bool
    latched: bool


class Participant:
    """A node's place on the network. It is a context manager.

    A thread of its own follows the publishers as they come and go, subscribes to those that
    `wanted(topic, type)` picks, and hands their messages to `deliver`.
    """

    def __init__(
        self,
        names: RosArguments,
        wanted: Callable[[str, str], bool],
        deliver: Callable[[Received], None],
    ) -> None:
        self._names, self._wanted, self._deliver = names, wanted, deliver
        self.domain = domain_id(os.environ)
        try:
            self._domain = Domain(self.domain, dds_config(os.environ))
            self._participant = DomainParticipant(self.domain, Qos(Policy.Userdata(b"enclave=/;")))
        except (DDSException, UnicodeError) as error:
            raise SetupError(
                f"Cannot join ROS domain {self.domain} ({error}). Check CYCLONEDDS_URI and "
                "ROS_STATIC_PEERS, and that a network interface is up."
            ) from None
        self.offers: frozenset[Offer] = frozenset()
        self.failure: BaseException | None = None  # what ended the thread
        self._publishers: dict[int, Offer] = {}  # by DDS's handle
        self._readers: dict[Offer, Any] = {}
        self._writers: dict[str, Any] = {}
        self._discovery = BuiltinDataReader(self._participant, BuiltinTopicDcpsPublication)
        self._waiting = WaitSet(self._participant)
        self._waiting.attach(ReadCondition(self._discovery, _ANY))
        self._graph = self._graph_writer()
        self._ending, self._thread = Event(), Thread(target=self._receive, daemon=True)

    def __enter__(self) -> "Participant":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ending.set()
        self._thread.join()
        for writer in self._writers.values():
            writer.wait_for_acks(_WAKE_NS)

    def advertise(self, topic: str, type: str) -> None:
        """Opens a reliable topic, which any subscriber can read. Call it before entering."""
        self._writers[topic] = self._endpoint(DataWriter, Offer(topic, type, True, False), 10)

    def has_subscribers(self, topic: str) -> bool:
        return bool(self._writers[topic].get_publication_matched_status().current_count)

    def publish(self, topic: str, message: Any) -> None:
        _write(self._writers[topic], serialize(message))

    def lost(self, type: str) -> int:
        """Returns how many messages of a type the network has lost."""
        readers = [reader for offer, reader in list(self._readers.items()) if offer.type == type]
        return sum(reader.get_sample_lost_status().total_count for reader in readers)

    def _receive(self) -> None:
        try:
            self._announce()
            while not self._ending.is_set():
                self._waiting.wait(_WAKE_NS)
                self._discover()
                for offer, reader in self._readers.items():
                    self._take(offer, reader)
        except BaseException as error:
            self.failure = error

    def _discover(self) -> None:
        if found := self._discovery.take(_DEPTH):
            for publisher in found:
                handle = publisher.sample_info.instance_handle
                if publisher.sample_info.instance_state != InstanceState.Alive:
                    self._publishers.pop(handle, None)
                elif publisher.topic_name.startswith("rt/"):
                    self._publishers[handle] = _offer_of(publisher)
            self.offers = frozenset(self._publishers.values())
        for offer in self.offers - self._readers.keys():
            if self._wanted(offer.topic, offer.type):
                self._readers[offer] = self._endpoint(DataReader, offer, _DEPTH)
                self._waiting.attach(ReadCondition(self._readers[offer], _ANY))
                self._announce()

    def _take(self, offer: Offer, reader: Any) -> None:
        arrived = time.time_ns()
        for sample in reader.take(_DEPTH):
            info = sample.sample_info
            # A reader also hears the publishers that offer more, but those have their own.
            if info.valid_data and self._publishers.get(info.publication_handle, offer) == offer:
                self._deliver(Received(offer.topic, offer.type, sample.data, arrived))

    def _endpoint(self, kind: Any, offer: Offer, depth: int) -> Any:
        topic = Topic(self._participant, f"rt{offer.topic}", _idl_type(typestore(), offer.type))
        type_hash = f"typehash={typestore().hash_rihs01(offer.type)};".encode()
        qos = _qos(offer.reliable, offer.latched, depth) + Qos(Policy.Userdata(type_hash))
        return kind(self._participant, topic, qos)

    def _graph_writer(self) -> tuple[Any, Any] | None:
        """Opens the topic from which `ros2 node list` learns of nodes, if the release is known.

        Its message changed after Humble, and the wrong form can crash other nodes.
        """
        if not (release := os.environ.get("ROS_DISTRO")):
            return None
        old = release in ("foxy", "galactic", "humble")
        store = typestore() if old else get_typestore(Stores.ROS2_JAZZY)
        topic = Topic(self._participant, "ros_discovery_info", _idl_type(store, _GRAPH))
        return DataWriter(self._participant, topic, _qos(True, True, 1)), store

    def _announce(self) -> None:
        if not self._graph:
            return
        writer, store = self._graph
        gid_type = "rmw_dds_common/msg/Gid"
        [(_, (_, (_, length)))] = store.fielddefs[gid_type][1]

        def gid(entity: Any) -> Any:
            padded = entity.guid.bytes.ljust(length, b"\0")
            return store.types[gid_type](np.frombuffer(padded, np.uint8))

        node = store.types["rmw_dds_common/msg/NodeEntitiesInfo"](
            self._names.namespace or "/",
            self._names.node,
            [*map(gid, self._readers.values())],
            [*map(gid, self._writers.values())],
        )
        message = store.types[_GRAPH](gid(self._participant), [node])
        _write(writer, bytes(store.serialize_cdr(message, _GRAPH)))


def _write(writer: Any, data: bytes) -> None:
    sample = writer.data_type()
    sample.data = data
    writer.write(sample)


def _qos(reliable: bool, latched: bool, depth: int) -> Any:
    return Qos(
        Policy.Reliability.Reliable(_WAKE_NS) if reliable else Policy.Reliability.BestEffort,
        Policy.Durability.TransientLocal if latched else Policy.Durability.Volatile,
        Policy.History.KeepLast(depth),
        _CDR,
    )


def _offer_of(publisher: Any) -> Offer:
    """DDS knows /points as rt/points, and its type as sensor_msgs::msg::dds_::PointCloud2_."""
    return Offer(
        publisher.topic_name.removeprefix("rt"),
        publisher.type_name.replace("::dds_", "").replace("::", "/").removesuffix("_"),
        publisher.qos[Policy.Reliability] != Policy.Reliability.BestEffort,
        publisher.qos[Policy.Durability] != Policy.Durability.Volatile,
    )


def _idl_type(store: Any, name: str) -> Any:
    """Describes a message type to Cyclone, which checks each message's bytes against it."""

    @cache
    def struct(name: str) -> Any:
        space, _, short = name.rpartition("/")
        fields = {field: member(*kind) for field, kind in store.fielddefs[name][1]}
        typename = f"{space.replace('/', '::')}::dds_::{short}_"
        return make_idl_struct(short, typename, fields, dataclassify=False)

    def member(node: Nodetype, detail: Any) -> Any:
        if node == Nodetype.NAME:
            return struct(detail)
        if node == Nodetype.BASE:
            return _PRIMITIVES.get(detail[0]) or getattr(types, detail[0])
        element, length = member(*detail[0]), detail[1]
        generic: Any = types.array if node == Nodetype.ARRAY else types.sequence
        return generic[element, length] if length else generic[element]

    # Cyclone's own encoding spends Python's time on each byte, so samples hold the bytes as `data`.
    idl = struct(name)
    idl.serialize = lambda sample, **_: sample.data
    idl.deserialize = idl.deserialize_key = lambda data: SimpleNamespace(data=data)
    return idl
