"""Class names: which spellings mean the same, and the renaming that `--map` asks for."""

from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from unicodedata import normalize

import numpy as np

from pointdet.boxes import Boxes
from pointdet.errors import ConfigError
from pointdet.recordings.kitti import Objects

_MISSPELT = 0.85  # "Vann" is this like "Van", and "tricycle" is less like "bicycle"


def class_key(name: str) -> str:
    """Returns a name in a form that is the same for all of its spellings.

    Case does not count, nor how an accent is encoded, and a space equals an underscore.
    """
    return "_".join(normalize("NFC", name.casefold()).split())


class ClassMap:
    """Renames classes, and leaves out those whose new name is empty."""

    def __init__(self, changes: Mapping[str, str] | None) -> None:
        self._given = changes or {}
        self._changes = {class_key(old): new.strip() for old, new in self._given.items()}
        self._met: dict[str, str] = {}

    def name(self, name: str) -> str:
        """Returns a class's new name, with its accents in Unicode's composed form."""
        if name not in self._met:
            self._met[name] = normalize("NFC", self._changes.get(class_key(name), name))
        return self._met[name]

    def boxes(self, boxes: Boxes) -> Boxes:
        names = tuple(map(self.name, boxes.classes))
        if names == boxes.classes:
            return boxes
        classes = tuple(dict.fromkeys(filter(None, names)))
        ids = np.array([classes.index(name) if name else -1 for name in names], np.int32)
        renamed = replace(boxes, class_ids=ids[boxes.class_ids], classes=classes)
        return renamed[renamed.class_ids >= 0]

    def objects(self, objects: Objects) -> Objects:
        names = list(map(self.name, objects.names))
        return Objects(list(filter(None, names)), objects.values[list(map(bool, names))])

    def refuse_misspellings(self) -> None:
        """Refuses an old name that was never met, but is very like a class that was.

        Any other absent class is fine, since a map for a whole data set also serves a few frames.
        """
        met = {class_key(name): name for name in self._met}
        for old, new in self._given.items():
            others = met.keys() - self._changes.keys() - {class_key(new)}
            close = get_close_matches(class_key(old), others, n=1, cutoff=_MISSPELT)
            if close and class_key(old) not in met:
                raise ConfigError(
                    f"--map names {old!r}, which is no class of the labels or the results. "
                    f"Did you mean {met[close[0]]!r}?"
                )
