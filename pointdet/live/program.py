"""Runs the node as a program: its results file, its lines on a terminal, and its signals."""

import signal
import sys
from pathlib import Path

from pointdet.detector import open_detector
from pointdet.errors import require
from pointdet.host.outputs import check_output
from pointdet.live.environment import RosArguments
from pointdet.live.status import Status
from pointdet.specs import DetectorSpec, RecordingSpec

_LOGGED_EVERY = 10  # statuses, where they go to a file


def run_node(
    detector: DetectorSpec,
    recording: RecordingSpec,
    names: RosArguments,
    track: bool,
    out: Path | None,
    overwrite: bool,
) -> None:
    """Returns once Ctrl-C or SIGTERM has ended the node."""
    for module in ("cyclonedds", "rosbags"):
        require(module, "ros", "`pointdet ros`")
    from pointdet.live.node import Node

    if out:
        check_output(out, overwrite)
    console = _Console()
    with open_detector(detector) as opened:
        node = Node(opened, recording, names, track, console.say, console.show)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: node.stop())
        try:
            node.run(out)
        finally:
            console.say(node.status.counts)


class _Console:
    """Keeps one status line up to date on a terminal, and elsewhere prints one now and then."""

    def __init__(self) -> None:
        self._shown, self._last = 0, ""
        self._width = 0  # of the status line that is on the terminal

    def say(self, text: str) -> None:
        self._overwrite(text, "\n")
        self._width = 0

    def show(self, status: Status) -> None:
        news = status.problem or (str(status) if status.waiting_for else "")
        if news and news != self._last:
            self.say(news)
        self._shown, self._last = self._shown + 1, news
        if status.waiting_for:
            return
        if sys.stderr.isatty():
            self._overwrite(line := str(status), "")
            self._width = len(line)
        elif self._shown % _LOGGED_EVERY == 0:
            self.say(str(status))

    def _overwrite(self, text: str, end: str) -> None:
        if self._width:
            text = "\r" + text.ljust(self._width)
        print(text, end=end, file=sys.stderr, flush=True)
