"""Reads typed messages on topics, as ROS 1 bags, ROS 2 bags and MCAP files all hold them."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from heapq import nsmallest
from itertools import chain, groupby, islice
from typing import Any

from pointdet.errors import InputError, require
from pointdet.frames import Frame
from pointdet.host.threads import on_all_cores, shared_cache
from pointdet.recordings.container import Container, Message, Place
from pointdet.recordings.formats import livox, point_cloud2
from pointdet.recordings.limits import ZSTD_MAGIC, decompress
from pointdet.recordings.records import Bytes

Serialized = tuple[bytes | memoryview, str]  # a message, and its encoding, such as "ros1" or "cdr"
TRANSFORMS = "tf2_msgs/msg/TFMessage"
_CLOUDS = (point_cloud2.TYPE, point_cloud2.COMPRESSED, point_cloud2.FOXGLOVE)
_DEFINITIONS = {  # of the types that rosbags may lack
    TRANSFORMS: "geometry_msgs/TransformStamped[] transforms",
    point_cloud2.COMPRESSED: "std_msgs/Header header\nuint32 height\nuint32 width\n"
    "sensor_msgs/PointField[] fields\nbool is_bigendian\nuint32 point_step\nuint32 row_step\n"
    "uint8[] compressed_data\nbool is_dense\nstring format",
}
_CHUNKS_AT_ONCE = 32
_STAMPS_COMPARED = 4


class Bag(Container):
    """A file of messages. Its `frames` are those with points, or those of the type `indexed`."""

    holds = "point cloud topic"

    def __init__(self, path: str, layout: str | None, indexed: str | None = None) -> None:
        self._indexed = indexed
        self.descriptors: dict[str, bytes] = {}  # of each Protobuf topic's type
        self._decoders = defaultdict[str, point_cloud2.Decoder](point_cloud2.Decoder)
        super().__init__(path, layout)

    @abstractmethod
    def serialized(self, places: Iterable[Place]) -> Iterator[Serialized]:
        """Yields the message at each of the places."""

    def message_in(self, data: Bytes, place: Place) -> Serialized:
        """Returns the message at `place`, given the bytes of its `extent`."""
        return data.data, "ros1"

    def compressed_chunk(self, place: Place) -> int | None:
        """Returns the position of the chunk that holds a message, if that is compressed."""
        return None

    def serialized_in_bulk(self, places: Iterable[Place]) -> Iterator[Serialized]:
        """Yields what `serialized` does, using all cores, since /tf has messages in every chunk."""

        def cut_out(together: list[Place]) -> list[Serialized]:
            return [(bytes(data), encoding) for data, encoding in self.serialized(together)]

        for packed, run in groupby(places, lambda place: self.compressed_chunk(place) is not None):
            if not packed:
                yield from self.serialized(run)
                continue
            chunks = (list(together) for _, together in groupby(run, self.compressed_chunk))
            while some := list(islice(chunks, _CHUNKS_AT_ONCE)):
                yield from chain.from_iterable(on_all_cores(cut_out, some))

    def is_indexed(self, message_type: str) -> bool:
        name = full_name(message_type)
        return name == self._indexed if self._indexed else _is_cloud(name)

    def read(self, topic: str, place: Place, data: Bytes | None = None) -> Frame:
        """Returns a frame, timed by its stamp or, if stamps are zero or repeat, by its log time."""
        frame = self._decoded(topic, place, data)
        if not frame.timestamp or _stamps_repeat(self, topic):
            frame.timestamp = place[0] / 10**9
        frame.logged_ns = place[0]
        return frame

    def topics_of(self, type: str, topic: str | None) -> set[str]:
        """Returns the topics that have messages of this type, and this name if one is given."""
        return {
            t.name
            for t in self.topics
            if t.messages and full_name(t.type) == full_name(type)
            if topic is None or t.name.strip("/") == topic.strip("/")
        }

    def messages(self, type: str, topic: str | None = None) -> Iterator[Message]:
        wanted, name = self.topics_of(type, topic), full_name(type)
        if not wanted:
            return
        bag = self.__class__(self.path, None, name)
        found = sorted((place, key) for key in wanted for place in bag.frames[key])
        contents = map(_unpacked, bag.serialized_in_bulk(place for place, _ in found))
        for (place, key), (data, encoding) in zip(found, contents, strict=True):
            yield Message(key, place[0], _deserializer(encoding)(data, name))

    @cached_property
    def _cloud_types(self) -> dict[str, str]:
        """The type of each topic that holds points."""
        types = [(topic.name, full_name(topic.type)) for topic in self.topics]
        return {name: kind for name, kind in reversed(types) if _is_cloud(kind)}

    def _decoded(self, topic: str, place: Place, data: Bytes | None = None) -> Frame:
        [serialized] = self.serialized([place]) if data is None else [self.message_in(data, place)]
        if topic in self.descriptors:
            return point_cloud2.decode_foxglove(serialized[0], self.descriptors[topic])
        message, encoding = _unpacked(serialized)
        kind = self._cloud_types[topic]
        if kind == point_cloud2.TYPE:
            return self._decoders[topic](message, encoding)
        if livox.is_custom_message(kind):
            return livox.decode(message, encoding)
        return point_cloud2.decode(_deserializer(encoding)(message, kind))


def full_name(message_type: str) -> str:
    """Returns a type's name as ROS 2 spells it. The first tf package had its own for TFMessage."""
    name = message_type if "/msg/" in message_type else message_type.replace("/", "/msg/")
    return TRANSFORMS if name == "tf/msg/tfMessage" else name


def _is_cloud(name: str) -> bool:
    return name in _CLOUDS or livox.is_custom_message(name)


@shared_cache(8)
def _stamps_repeat(bag: Bag, topic: str) -> bool:
    """Returns whether a topic's first clouds share a stamp, as with a coarse or stopped clock."""
    stamps = []
    for place in nsmallest(_STAMPS_COMPARED, bag.frames[topic]):
        with suppress(Exception):  # Reading that frame will say what is wrong.
            stamps.append(bag._decoded(topic, place).stamp_ns)
    given = [stamp for stamp in stamps if stamp]
    return len(set(given)) < len(given)


def _unpacked(message: Serialized) -> tuple[memoryview, str]:
    data, encoding = message
    if encoding not in ("ros1", "cdr"):
        raise InputError(
            f"its messages are encoded as {encoding!r:.40}; expected ros1 or cdr, or protobuf for "
            f"{point_cloud2.FOXGLOVE}"
        )
    if encoding == "cdr" and data[:4] == ZSTD_MAGIC:  # rosbag2 may compress each message.
        data = decompress(bytes(data), "zstd")
    return memoryview(data), encoding  # A slice of bytes would copy the points.


@cache
def _deserializer(encoding: str) -> Any:
    typesys = require("rosbags.typesys", "formats", "Reading ROS messages")
    stores = typesys.Stores
    store = typesys.get_typestore(stores.ROS2_HUMBLE if encoding == "cdr" else stores.ROS1_NOETIC)
    for name in _DEFINITIONS.keys() - store.types.keys():
        store.register(typesys.get_types_from_msg(_DEFINITIONS[name], name))
    return store.deserialize_cdr if encoding == "cdr" else store.deserialize_ros1
