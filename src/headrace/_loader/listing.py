"""A loader's one listing of its files, which it makes in the trainer and hands to every lane."""

from __future__ import annotations

import os
from collections.abc import Container, Iterable, Iterator
from operator import is_
from typing import Any

from headrace._core.error_notes import add_note, note_for
from headrace._core.graph import Graph, Node, clone
from headrace._core.traits import is_built_in
from headrace._io.patterns import is_url
from headrace._loader.checkpoints.checkpoint import encoded
from headrace._loader.checkpoints.summary import MOST_NAMED, Files, Summary, check_same_files, short_names
from headrace._pipes.combining.concat_zip import Concater, Multiplexer
from headrace._pipes.map_style.steps import SequenceWrapper
from headrace._pipes.shuffling.shuffle import Shuffler
from headrace._pipes.sources.file_lister import Listing, size_of
from headrace._pipes.sources.iterable_wrapper import IterableWrapper
from headrace._pipes.sources.shard_names import ShardExpander
from headrace._pipes.splitting.sharding import ShardingFilter
from headrace._pipes.transforms.numbering import Header, LengthSetter
from headrace._pipes.transforms.repeating import Cycler

_ON_NAMES = (Shuffler, ShardExpander, Concater, Multiplexer, Header, LengthSetter)


class Listings:
    """What each step that lists files has found, by its root. It holds no pipe, so it serves their copies too."""

    def __init__(self) -> None:
        self._found: list[dict[str, Listing]] | None = None  # in the order of ``sources_of``
        self._summarised: tuple[list[Any], str | None] | None = None

    def of(self, graph: Graph) -> dict[int, dict[str, Listing]]:
        """Return them by the ``id`` of each step, in the pipeline or a lane's copy. The first call lists."""
        sources = sources_of(graph)
        if self._found is None:
            indexed = _indexed(graph)
            self._found = [{} if id(step) in indexed else _list(graph, step) for step in sources]
        return {id(step): found for step, found in zip(sources, self._found, strict=False) if found}

    def summary(self, graph: Graph) -> str | None:
        """Return a checkpoint's ``files``, which change with those, and with the lists that the pipeline wraps."""
        found = self.of(graph)
        for step in (step for step in sources_of(graph) if id(step) in found and not _lists(step)):
            if list(map(str, _wrapped(step) or ())) != found[id(step)][""].names:  # the user has edited it
                found[id(step)].update(_list(graph, step))
                self._summarised = None
        lists = self._in_memory(graph, sources_of(graph))
        items = [item for each in lists for item in each or ()]  # the user may change them between epochs
        known = self._summarised
        if known is None or len(known[0]) != len(items) or not all(map(is_, known[0], items)):
            files = Files(_summed_up(found.values(), lists), self._names(graph))
            known = self._summarised = items, files.text()
        return known[1]

    def _in_memory(self, graph: Graph, sources: list[Any]) -> list[Any]:
        """Return what these steps wrap, unless it is listed or indexed."""
        found, indexed = self.of(graph), _indexed(graph)
        sources = [step for step in sources if id(step) not in indexed]
        roots = {id(each) for step in sources if _lists(step) for each in Graph(step).nodes()}
        return [_wrapped(step) for step in sources if id(step) not in roots and id(step) not in found]

    def _names(self, graph: Graph) -> str:
        """Return what a later run needs to tell which files were added or removed. See ``Files.names``."""
        found, sources = self.of(graph), sources_of(graph)
        listed = {
            n: found[id(step)].values()
            for n, step in enumerate(sources)
            if id(step) in found and _lists(step)
        }
        if not listed or sum(len(each.names) for roots in listed.values() for each in roots) > MOST_NAMED:
            return ""
        names = [
            (number, [(each.stamp, short_names(each.names), each.sizes) for each in roots])
            for number, roots in listed.items()
        ]
        return encoded((self.digest_of_others(graph, listed, len(sources)), names))

    def digest_of_others(self, graph: Graph, named: Container[int], count: int) -> str | None:
        """Return the digest of the first ``count`` sources, without those whose numbers are ``named``."""
        found, sources = self.of(graph), sources_of(graph)[:count]
        others = (found.get(id(step), {}) for number, step in enumerate(sources) if number not in named)
        return Files(_summed_up(others, self._in_memory(graph, sources))).digest

    def is_summed_up_by(self, graph: Graph, saved: str) -> bool:
        return Files.of(self.summary(graph)).summary == Files.of(saved).summary

    def renew(self, graph: Graph, saved: str | None) -> bool:
        """List anew, and raise if ``saved`` sums up other files. Return whether it replaces another listing."""
        fresh = Listings()
        current = fresh.summary(graph)
        check_same_files(saved or current, current)
        is_other = self._found not in (None, fresh._found)
        self._found, self._summarised = fresh._found, fresh._summarised
        return is_other

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_summarised": None}


def _summed_up(found: Iterable[dict[str, Listing]], lists: list[Any]) -> str | None:
    summary = Summary()
    for listing in (each for by_root in found for each in by_root.values()):
        summary.add_files(listing.names, listing.sizes)
    for each in filter(None, lists):
        summary.add_items(each)
    return summary.text()


def sources_of(graph: Graph) -> list[Any]:
    """Return the steps that list files or wrap items. Checkpoints know them by their numbers here."""
    wrappers = IterableWrapper, SequenceWrapper
    return [step for step in graph.nodes() if _lists(step) or isinstance(step, wrappers)]


def _indexed(graph: Graph) -> set[int]:
    """Return the ids of the steps above an index, which lists its files itself."""
    return {id(each) for step in graph.nodes() if step._traits.is_index for each in Graph(step).nodes()}


def _lists(step: Node) -> bool:
    return hasattr(type(step), "_listing") and not step._traits.is_users


def _wrapped(step: Any) -> list[Any] | tuple[Any, ...] | None:
    """Return the items that a wrapper has in memory, in their order under a loader."""
    if not is_built_in(step, IterableWrapper, SequenceWrapper) or step._inputs():
        return None
    items = vars(step).get("iterable" if isinstance(step, IterableWrapper) else "sequence")
    if isinstance(items, (set, frozenset)):
        return sorted(items, key=repr)
    return items if isinstance(items, (list, tuple)) else None


def _list(graph: Graph, step: Any) -> dict[str, Listing]:
    if not _lists(step):
        names = list(map(os.fspath, _wrapped(step) or ())) if _names_shards(graph, step) else []
        return (
            {"": Listing(names, [None if is_url(name) else size_of(name) for name in names], "")}
            if names
            else {}
        )
    try:
        return {root: step._listing(root) for root in _roots(step)}
    except FileNotFoundError:  # the run says so, unless it makes the files first or never comes to them
        return {}
    except Exception as error:
        add_note(error, note_for(step, None))
        raise


def _roots(lister: Node) -> Iterator[str]:
    """Yield what it lists, if that is known without running code of the user's or fetching anything."""
    if lister._traits.does != "lists":
        yield ""
    elif _has_fixed_roots(lister):
        roots = clone(lister._inputs()[0])
        for step in Graph(roots).nodes():
            if isinstance(step, Shuffler):
                step.set_shuffle(False)
            elif isinstance(step, IterableWrapper):
                step.iterable = _wrapped(step) or ()
        yield from dict.fromkeys(map(os.fsdecode, roots))  # type: ignore[call-overload]


def _has_fixed_roots(lister: Node) -> bool:
    above = Graph(lister).nodes()[1:]
    return bool(above) and all(
        _are_names(_wrapped(step))
        or (step._inputs() and is_built_in(step, *_ON_NAMES, ShardingFilter))
        or (_lists(step) and step._traits.does == "lists" and step._inputs())
        for step in above
    )


def _are_names(items: Any) -> bool:
    return bool(items) and all(isinstance(item, (str, os.PathLike)) for item in items)


def passes_names_on(step: Node) -> bool:
    """Say whether it only chooses among names or files, puts them in order, or spells ranges of names out."""
    return is_built_in(step, *_ON_NAMES) or step._traits.does == "filters"


def _names_shards(graph: Graph, wrapper: Node) -> bool:
    """Say whether it wraps the very names of files from which records are read."""
    entries = graph.scan()
    if not any(step._traits.does == "reads" for step in graph.steps_below(wrapper)):
        return False
    reached = [wrapper]
    for step in reached:
        for below in (entry.node for entry in entries.values() if any(step is each for each in entry.inputs)):
            if below._traits.does in ("opens", "reads", "decompresses"):
                return _are_names(_wrapped(wrapper))
            if passes_names_on(below) or is_built_in(below, ShardingFilter, Cycler):
                reached.append(below)
    return False


def gives_listed_files(graph: Graph, step: Node) -> bool:
    """Say whether its items are files or their names, all of which can be had at once and at little cost."""
    if passes_names_on(step) and (inputs := step._inputs()):
        return all(gives_listed_files(graph, each) for each in inputs)
    return is_listed(graph, step)


def is_listed(graph: Graph, step: Node) -> bool:
    """Say whether a loader lists the files that it gives, with their sizes."""
    if _lists(step):
        return step._traits.does == "gives files" or (step._traits.does == "lists" and _has_fixed_roots(step))
    return _wrapped(step) is not None and _names_shards(graph, step)
