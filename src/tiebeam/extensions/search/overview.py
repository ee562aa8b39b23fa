"""A few words on what a search can find, so that the model knows when to try one."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from tiebeam.extension import Entry
from tiebeam.extensions.search.words import FILLERS, terms, words

_LONGEST = 500
"""Characters."""
_ACTIONS = "get list set add create update delete remove check put post patch find fetch read write tool api"
_SAY_NOTHING = FILLERS | frozenset(_ACTIONS.split())


def overview(entries: Sequence[Entry]) -> str:
    """Each toolset with its commonest subjects, or with its tools' names if they are few."""
    groups: defaultdict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        groups[_toolset_of(entry)].append(entry)
    lines: list[str] = []
    left = _LONGEST
    for position, (toolset, members) in enumerate(sorted(groups.items(), key=lambda group: len(group[1]))):
        count = len(members)
        unnamed = f"{count} more" if lines else str(count)
        heading = f"{toolset} ({count})" if toolset else unnamed
        if len(heading) > left:
            lines.append(f"{len(groups) - position} more toolsets")
            break
        topics = _topics(members, toolset, left // (len(groups) - position) - len(heading) - 4)
        lines.append(f"{heading}: {topics}" if topics else heading)
        left -= len(lines[-1]) + 2
    return "; ".join(lines)


def _toolset_of(entry: Entry) -> str:
    """The prefix that it was mounted under, or else the name of the server that it came from."""
    if entry.source is None:
        return ""
    prefix = entry.name.removesuffix(f"_{entry.source.name}")
    return prefix if prefix != entry.name else str(entry.homes[1].info["name"])[:40]


def _topics(entries: Sequence[Entry], toolset: str, room: int) -> str:
    names = [entry.name.removeprefix(f"{toolset}_") for entry in entries]
    if sum(len(name) + 2 for name in names) <= room:
        return ", ".join(names)
    counts = Counter(word for name in names for word in dict.fromkeys(words(name, joined=False)))
    chosen: dict[str, str] = {}
    for word, _ in counts.most_common():
        if word not in _SAY_NOTHING and len(word) > 2 and not word.isdigit() and terms(word)[0] not in chosen:
            if (room := room - len(word) - 2) < 0:
                break
            chosen[terms(word)[0]] = word
    return ", ".join(chosen.values())
