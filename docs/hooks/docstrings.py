"""Prepares our docstrings, which are written for `help()`, to be read as Markdown."""

import re
import textwrap
from typing import Any

import griffe

_CODE_OR_MARK = re.compile(r"(`[^`]*`|\*\*)|(\*|(?<=\] )\[)")
_SHARED_ENTRY = re.compile(r"^    \w+(, \w+)+:", re.M)


class PlainDocstrings(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring is None:
            return
        text, _heading, example = obj.docstring.value.partition("\nExample:\n")
        # A star in a formula is not emphasis, and two optional axes are not a link.
        text = _CODE_OR_MARK.sub(lambda match: match[1] or f"\\{match[2]}", text)
        # An inequality that wraps before its sign is not a quotation.
        text = re.sub(r"(?<=\S)\n *>", " >", text)
        # Several arguments can share an entry, and the parser takes a space to start a type.
        text = _SHARED_ENTRY.sub(lambda match: match[0].replace(", ", ",\u00a0"), text)
        if example:
            text += f"\n```python\n{textwrap.dedent(example)}\n```"
        obj.docstring.value = text
