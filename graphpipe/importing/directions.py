"""Tell from columns' names which is an edge's source, and which its target."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_USUAL = [
    *[("src", "dst"), ("source", "target"), ("source", "destination"), ("src", "dest")],
    *[("from", "to"), ("fromnodeid", "tonodeid"), ("src_id", "dst_id"), ("source_id", "target_id")],
]
"""These win over all other names, in this order."""
_WORDS = {
    "src": ["source", "src", "from", "start", "origin", "sender", "follower", "citing"],
    "dst": [
        *("destination", "dest", "dst", "target", "tgt", "to", "end"),
        *("receiver", "recipient", "followee", "followed", "cited"),
    ],
}
_ROLES = {word: role for role, words in _WORDS.items() for word in words}
_ANY = "|".join(_ROLES)
_GLUED = re.compile(f"({_ANY})(.*)|(.*?)({_ANY})")
_NUMBERED = re.compile(r"((?:node|vertex|user|id)+)([12])((?:id)?)")
_AN_ID = re.compile(r"(s|no|key|idx|index|user)?|id.*|.*id|.*(node|vertex).*")
_NO_ID = re.compile(
    r".*(date|time|stamp|year|month|valid|effective|itude|type|label).*|at|on|ts|day|la?t|lon|lng|port"
)


def plain(name: str) -> str:
    """Return a name that Delta accepts, in lower case."""
    return re.sub(r"\W+", "_", name.lower()).strip("_")


class _Mark(NamedTuple):
    role: str
    word: str
    rest: str
    is_apart: bool
    """The word is surely not a piece of another, as `to` is of `total`."""

    @property
    def may_be_a_time(self) -> bool:
        return self.word in ("start", "end") and not (self.rest and _AN_ID.fullmatch(self.rest))


def _mark(name: str) -> _Mark | None:
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    if at := [n for n, word in enumerate(words) if word in _ROLES]:
        word = words.pop(at[0])
        mark = _Mark(_ROLES[word], word, "".join(words), True)
    elif glued := _GLUED.fullmatch("".join(words)):
        word, rest = glued[1] or glued[4], glued[2] or glued[3]
        mark = _Mark(_ROLES[word], word, rest, rest in ("id", "node", "nodeid", "vertex", "user"))
    elif numbered := _NUMBERED.fullmatch("".join(words)):
        role = "src" if numbered[2] == "1" else "dst"
        mark = _Mark(role, numbered[2], numbered[1] + numbered[3], False)
    else:
        return None
    return None if _NO_ID.fullmatch(mark.rest) else mark


def role_of(name: str) -> str | None:
    """Return `src` or `dst`, if this name says so by itself."""
    mark = _mark(name)
    return mark.role if mark and mark.is_apart else None


class Pair(NamedTuple):
    src: int
    dst: int
    is_sure: bool
    is_usual: bool = False


def pairs(given: Sequence[str]) -> list[Pair]:
    """Return the pairs of columns that may be the ends, or just the surest of them."""
    names = [plain(name) for name in given]
    for src, dst in _USUAL:
        if src in names and dst in names:
            return [Pair(names.index(src), names.index(dst), True, True)]
    marks = {n: mark for n, name in enumerate(given) if (mark := _mark(name))}
    sources, targets = ([n for n in marks if marks[n].role == role] for role in _WORDS)
    found = [(s, t) for s in sources for t in targets if marks[s].rest == marks[t].rest] or [
        (s, t) for s in sources for t in targets if marks[s].is_apart and marks[t].is_apart
    ]
    leading = [n for n, name in enumerate(names) if name not in ("", "id", "edge_id", "index")][:2]
    of_ids, others = [], []
    for ends in found:
        in_front, timelike = set(ends) == set(leading), any(marks[n].may_be_a_time for n in ends)
        if not timelike and all(_AN_ID.fullmatch(marks[n].rest) for n in ends):
            of_ids.append(Pair(*ends, True))
        elif in_front or not timelike:
            others.append(Pair(*ends, in_front and not (timelike and "id" in names)))
    return of_ids or others
