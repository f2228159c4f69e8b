"""Read a Newick tree without recursion, so that it may be as deep as it has tips."""

import re
from typing import NamedTuple

import numpy as np

from gllvmjax.arrays import Codes, Floats
from gllvmjax.errors import DataError, Span
from gllvmjax.limits import MAX_NEWICK_LENGTH

_TOKEN = re.compile(
    r"""(?P<skipped>[\s\ufeff]+|\[[^\]]*\])
      | (?P<mark>[(),;])
      | :\s*(?:\[[^\]]*\]\s*)?(?P<length>[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | '(?P<quoted>(?:[^']|'')*+)'
      | (?P<name>[^(),;:'\[\]]+)
      | (?P<stray>.)""",
    re.VERBOSE | re.DOTALL,
)


class Newick(NamedTuple):
    """A parent comes before its children, so the root is first."""

    parent: Codes
    length: Floats  # NaN where none is written
    names: list[str]


def read_newick(text: str) -> Newick:
    if len(text) > MAX_NEWICK_LENGTH:
        raise DataError(f"The tree has {len(text):,} characters, and the limit is {MAX_NEWICK_LENGTH:,}.")
    if not text.lstrip("\ufeff \t\r\n").startswith(("(", "[")):
        raise DataError(
            f"A tree is Newick text, such as '((a:1,b:1):1,c:2);', but this begins with {text[:30]!r}. "
            "If it is a file's name, pass the file's text. Export a NEXUS tree as Newick."
        )
    parent, length, names = [-1], [np.nan], [""]
    here, allowed = 0, {"(", "name", "length", "end"}
    for token in _TOKEN.finditer(text):
        kind, mark = token.lastgroup or "", token["mark"]
        if kind == "skipped":
            continue
        role = "(" if mark == "(" else "end" if mark else "name" if kind == "quoted" else kind
        if role not in allowed or (role == "end" and (mark == ";") != (here == 0)):
            problem = "Only one tree can be used" if not allowed else "The tree is not valid Newick"
            raise DataError(f"{problem}:\n{Span(text, *token.span()).underlined()}")
        if mark in ("(", ","):
            parent.append(here if mark == "(" else parent[here])
            length.append(np.nan)
            names.append("")
            here, allowed = len(names) - 1, {"(", "name", "length", "end"}
        elif mark:
            here, allowed = (parent[here], {"name", "length", "end"}) if mark == ")" else (0, set())
        elif role == "name":
            names[here], allowed = token[kind].replace("''", "'").strip(), {"length", "end"}
        else:
            length[here], allowed = float(token[kind]), {"end"}
    if here:
        raise DataError("The tree ends before all of its brackets are closed. It may have been cut short.")
    return Newick(np.array(parent), np.array(length), names)
