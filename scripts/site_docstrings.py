"""A griffe extension for the site's API pages, which lets one entry under Attributes name several attributes."""

from __future__ import annotations

import re
from typing import Any

import griffe

SEVERAL_NAMES = re.compile(r"^ {4}\w+(, \w+)+:", re.MULTILINE)


class SeveralNames(griffe.Extension):
    """A griffe extension that lets one docstring entry, such as "train, valid, test: ...", name several attributes.

    griffe takes what follows the first space of an attribute's entry for its type, so the spaces become no-break ones.
    """

    def on_class_instance(self, *, cls: griffe.Class, **_: Any) -> None:
        """Put no-break spaces between the names of each entry like "a, b: ..." in the docstring of `cls`, in place.

        griffe calls this for each class that it loads.
        """
        if cls.docstring is not None:
            text = cls.docstring.value
            cls.docstring.value = SEVERAL_NAMES.sub(lambda names: names[0].replace(", ", ",\N{NO-BREAK SPACE}"), text)
