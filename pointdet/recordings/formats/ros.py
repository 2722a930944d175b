"""What ROS 1 bags, ROS 2 bags and MCAP files share: typed messages on topics."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, groupby, islice
from typing import Any

from pointdet.errors import InputError, require
from pointdet.frames import Frame
from pointdet.host.threads import on_all_cores
from pointdet.recordings.container import Container, Message, Place
from pointdet.recordings.formats import livox, point_cloud2
from pointdet.recordings.limits import decompress
from pointdet.recordings.records import Bytes

Serialized = tuple[bytes | memoryview, str]  # a message, and its encoding: "ros1" or "cdr"
_TRANSFORMS = "tf2_msgs/msg/TFMessage"
_CHUNKS_AT_ONCE = 32
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


class Bag(Container):
    """Its `frames` are the messages that hold points, or else those of the type `indexed`."""

    holds = "PointCloud2 or Livox topic"

    def __init__(self, path: str, layout: str | None, indexed: str | None = None) -> None:
        self._indexed = indexed
        super().__init__(path, layout)

    @abstractmethod
    def serialized(self, places: Iterable[Place]) -> Iterator[Serialized]: ...

    def message_in(self, data: Bytes, place: Place) -> Serialized:
        """Returns the message at `place`, given the bytes of its `extent`."""
        return data.data, "ros1"

    def compressed_chunk(self, place: Place) -> int | None:
        """What is decompressed as a whole to get at a message, if anything is."""
        return None

    def serialized_in_bulk(self, places: Iterable[Place]) -> Iterator[Serialized]:
        """As `serialized`, on all cores: a topic such as /tf has messages in every chunk."""

        def cut_out(together: list[Place]) -> list[Serialized]:
            return [(bytes(data), encoding) for data, encoding in self.serialized(together)]

        for packed, run in groupby(places, lambda place: self.compressed_chunk(place) is not None):
            if not packed:
                yield from self.serialized(run)
                continue
            chunks = ([*together] for _, together in groupby(run, self.compressed_chunk))
            while some := [*islice(chunks, _CHUNKS_AT_ONCE)]:
                yield from chain.from_iterable(on_all_cores(cut_out, some))

    def is_indexed(self, message_type: str) -> bool:
        name = full_name(message_type)
        if self._indexed:
            return name == self._indexed
        return name == point_cloud2.TYPE or livox.is_custom_message(name)

    def read(self, topic: str, place: Place, data: Bytes | None = None) -> Frame:
        """Returns a frame, timed by its message's stamp or, if that is zero, by its log time."""
        [serialized] = self.serialized([place]) if data is None else [self.message_in(data, place)]
        message, encoding = _unpacked(serialized)
        if any(t.name == topic and livox.is_custom_message(t.type) for t in self.topics):
            frame = livox.decode(message, encoding)
        else:
            frame = point_cloud2.decode(_deserializer(encoding)(message, point_cloud2.TYPE))
        frame.logged_ns, frame.timestamp = place[0], frame.timestamp or place[0] / 10**9
        return frame

    def topics_of(self, type: str, topic: str | None) -> set[str]:
        """Those that have messages of this type, and this name if one is given."""
        return {
            t.name
            for t in self.topics
            if t.messages and full_name(t.type) == full_name(type)
            if topic is None or t.name.strip("/") == topic.strip("/")
        }

    def messages(self, type: str, topic: str | None = None) -> Iterator[Message]:
        if not (wanted := self.topics_of(type, topic)):
            return
        bag = self.__class__(self.path, None, name := full_name(type))
        found = sorted((place, key) for key in wanted for place in bag.frames[key])
        contents = map(_unpacked, bag.serialized_in_bulk(place for place, _ in found))
        for (place, key), (data, encoding) in zip(found, contents, strict=True):
            yield Message(key, place[0], _deserializer(encoding)(data, name))


def full_name(message_type: str) -> str:
    """A type as ROS 2 spells it. The first tf package had a name of its own for the same type."""
    name = message_type if "/msg/" in message_type else message_type.replace("/", "/msg/")
    return _TRANSFORMS if name == "tf/msg/tfMessage" else name


def _unpacked(message: Serialized) -> tuple[memoryview, str]:
    data, encoding = message
    if encoding not in ("ros1", "cdr"):
        raise InputError(f"its messages are encoded as {encoding!r:.40}; expected ros1 or cdr")
    if encoding == "cdr" and data[:4] == _ZSTD_MAGIC:  # rosbag2's compression of each message
        data = decompress(bytes(data), "zstd")
    return memoryview(data), encoding  # rosbags would copy the points out of bytes


@cache
def _deserializer(encoding: str) -> Any:
    typesys = require("rosbags.typesys", "formats", "Reading ROS messages")
    if encoding == "cdr":
        return typesys.get_typestore(typesys.Stores.ROS2_HUMBLE).deserialize_cdr
    store = typesys.get_typestore(typesys.Stores.ROS1_NOETIC)
    if _TRANSFORMS not in store.types:
        definition = "geometry_msgs/TransformStamped[] transforms"
        store.register(typesys.get_types_from_msg(definition, _TRANSFORMS))
    return store.deserialize_ros1
