"""Finds a layer's tensors in the checkpoint of a model that was wrapped for training."""

import re
from collections import Counter
from collections.abc import Collection

# What DataParallel, torch.compile, FSDP and activation checkpointing call the module they wrap.
_WRAPPERS = re.compile(
    r"(?<![^.])(module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\."
)


class StoredNames:
    """Looks tensors up in a file whose names may have wrappers inside, or one common prefix."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        plain = {name: _WRAPPERS.sub("", name) for name in names}
        counts = Counter(plain.values())
        self._by_plain = {short: name for name, short in plain.items() if counts[short] == 1}
        # With more than half under a prefix, it is not one of a student and a teacher.
        starts = Counter(
            name[: dot.end()] for name in self._by_plain for dot in re.finditer(r"\.", name[:300])
        )
        self._prefixes = ["", *(start for start, count in starts.items() if 2 * count > len(names))]
        self._prefix: str | None = None  # the one that the first match had; the rest must too

    def find(self, wanted: str) -> str | None:
        if wanted in self._names:
            return wanted
        for prefix in self._prefixes if self._prefix is None else ("", self._prefix):
            if found := self._by_plain.get(prefix + _WRAPPERS.sub("", wanted)):
                self._prefix = self._prefix or prefix
                return found
        return None

    def unwrapped(self, stored: str) -> str:
        return _WRAPPERS.sub("", stored).removeprefix(self._prefix or "")
