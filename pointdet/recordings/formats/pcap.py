"""Captures of Velodyne packets. Each sender is a topic, and each full turn a frame."""

import struct
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from io import BufferedReader, FileIO
from itertools import islice
from threading import Lock
from typing import Any, BinaryIO

import numpy as np

from pointdet.errors import ConfigError, InputError, require, suggestion
from pointdet.frames import Frame
from pointdet.recordings.container import Container, Place, Topic
from pointdet.recordings.limits import check_bytes, check_points
from pointdet.recordings.records import Bytes

_PAYLOAD = 1206
_BLOCK = 100  # bytes: a flag, an azimuth and 32 returns
_UDP_LENGTH = (_PAYLOAD + 8).to_bytes(2, "big")
_POINTS_A_PACKET = 384
_FULL_TURN = 36000
_HDL32E_ID, _VLP16_ID = 0x21, 0x22  # a packet's last byte
_HDL32E_PACKET_MICROSECONDS = 553
_CONFIGURING = Lock()  # It may read a whole capture, which threads need not all do.
_FIELDS = ("x", "y", "z", "intensity", "time_offset", "column", "ring", "return_type")


def _decoders() -> Any:
    return require("velodyne_decoder", "formats", "Reading Velodyne captures")


class Reader(Container):
    holds = "stream of Velodyne packets"

    def index(self) -> None:
        _decoders()
        self._configs: dict[str, Any] = {}
        turns: dict[bytes, _Turn] = {}
        counts: Counter[bytes] = Counter()
        with _Capture(FileIO(self.path)) as file:
            try:
                for position, _, sender, payload in _packets(file):
                    counts[sender] += 1
                    azimuth = _last_azimuth(payload)
                    if sender not in turns:
                        turns[sender] = _Turn(position, azimuth)
                    if place := turns[sender].advance(position, azimuth):
                        self.add_frame(_name(sender), place)
            except EOFError:
                self.damage = "it is truncated: its last packet is incomplete"
        for sender, turn in turns.items():
            self.add_frame(_name(sender), turn.place())
            self.topics.append(Topic(_name(sender), "Velodyne packets", counts[sender]))

    def read(self, topic: str, place: Place, data: Bytes | None = None) -> Frame:
        _, position, count = place
        check_points(count * _POINTS_A_PACKET, len(_FIELDS))
        library = _decoders()
        with _CONFIGURING:
            if topic not in self._configs:
                self._configs[topic] = self._configure(topic)
        config, payloads = self._configs[topic], self._payloads(topic, position, count)
        if config.model == library.Model.VLP16:
            payloads = [(stamp, body[:-1] + bytes([_VLP16_ID])) for stamp, body in payloads]
        packets = [library.VelodynePacket(stamp, body) for stamp, body in payloads]
        decoder = library.ScanDecoder(config)
        try:
            stamp, points = decoder.decode(library.PacketVector(packets))
        except RuntimeError as error:
            raise InputError(f"{error} (--layout names the model, as in VLP32B)") from None
        return Frame("", points, _FIELDS, stamp.host)

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the decoders' configurations, which cannot be pickled."""
        return vars(self) | {"_configs": {}}

    def _payloads(self, topic: str, position: int, count: int) -> list[tuple[float, bytes]]:
        with _Capture(FileIO(self.path)) as file:
            packets = _packets(file, position)
            own = ((stamp, body) for _, stamp, sender, body in packets if _name(sender) == topic)
            return list(islice(own, count))

    def _configure(self, topic: str) -> Any:
        library = _decoders()
        models = library.Model.__members__
        if self.layout and self.layout not in models:
            raise ConfigError(
                f"A capture's layout is the Velodyne model. {suggestion(self.layout, models)}"
            )
        _, position, count = self.frames[topic][0]
        payloads = [payload for _, payload in self._payloads(topic, position, min(count, 20))]
        model, calibration = models.get(self.layout), None
        if len({payload[-2:] for payload in payloads}) > 1:
            # An HDL-64E sends its calibration a byte at a time, where others send their model.
            found, calibration = library.hdl64e.read_calibration_from_pcap(self.path)
            model = model or found
        elif model is None and payloads[0][-1] == _HDL32E_ID and len(payloads) > 1:
            # Early VLP-16 firmware calls itself an HDL-32E, but sends packets more slowly.
            times = [int.from_bytes(payload[-6:-2], "little") for payload in payloads]
            if np.median(np.diff(times)) > 1.1 * _HDL32E_PACKET_MICROSECONDS:
                model = models["VLP16"]
        return library.Config(
            model=model, calibration=calibration, max_range=400, timestamp_first_packet=True
        )


class _Turn:
    """The packets since one sender's beams last passed the azimuth that they started at."""

    def __init__(self, position: int, azimuth: int) -> None:
        self.position, self.origin = position, azimuth
        self.count = self.covered = 0

    def advance(self, position: int, azimuth: int) -> Place | None:
        """Adds a packet. If that starts a new turn, it returns the finished one's place."""
        covered, finished = (azimuth - self.origin) % _FULL_TURN, None
        if covered < self.covered - _FULL_TURN // 50:  # a smaller step back is a late packet
            finished, self.position, self.count = self.place(), position, 0
        self.count, self.covered = self.count + 1, covered
        return finished

    def place(self) -> Place:
        return 0, self.position, self.count  # no time: the file's order stands if a clock jumps


class _Capture(BufferedReader):
    """A file that refuses the absurd lengths and short reads that dpkt would accept."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or size < 0:
            raise InputError("it is damaged: a block has an impossible length")
        check_bytes(size)
        data = super().read(size)
        if 0 < len(data) < size:
            raise EOFError
        return data


def _packets(file: BinaryIO, start: int = 0) -> Iterator[tuple[int, float, bytes, bytes]]:
    """Yields each data packet's position, time, sender and payload, whatever the link layer."""
    from dpkt.pcap import UniversalReader

    capture = UniversalReader(file)
    position = file.seek(start) if start else file.tell()
    for stamp, packet in capture:
        for end in (len(packet), len(packet) - 4):  # some cards keep the Ethernet checksum
            at = end - _PAYLOAD
            if at >= 28 and packet[at - 4 : at - 2] == _UDP_LENGTH and packet[at] == 0xFF:
                sender = packet[at - 16 : at - 12] + packet[at - 6 : at - 4]
                yield position, float(stamp), sender, packet[at:end]
                break
        position = file.tell()


def _last_azimuth(payload: bytes) -> int:
    """Returns the last used block's azimuth. With dual returns a VLS-128 uses eight of twelve."""
    start = 11 * _BLOCK
    while start and (payload[start] != 0xFF or not any(payload[start + 2 : start + _BLOCK])):
        start -= _BLOCK
    return int.from_bytes(payload[start + 2 : start + 4], "little")


@lru_cache(maxsize=64)
def _name(sender: bytes) -> str:
    return "{}.{}.{}.{}:{}".format(*struct.unpack(">4BH", sender))
