"""The influence diagram."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from memid.errors import ModelError, listed, suggest
from memid.model import memory, sharing, tables
from memid.model.information import Information
from memid.model.nodes import Array, Kind, Mask, Node, name_list, state_names
from memid.model.tables import TableLike, axes_of

_SharedRow = tuple[str, tuple[str, ...]]


class InfluenceDiagram:
    """A model of decisions under uncertainty, built node by node.

    A parent is added before its child, and decisions are taken in the order of addition.
    Utilities add up. A call that raises an error leaves the diagram as it was.

    Parameters
    ----------
    no_forgetting : bool
        If true, a decision knows its parents, its agent's earlier decisions, and all that those
        knew. If false, each node sees only its parents: the diagram is a LIMID.

    Examples
    --------
    >>> d = InfluenceDiagram()
    >>> d.add_chance("weather", ["sun", "rain"], table=[0.7, 0.3])
    >>> d.add_decision("umbrella", ["take", "leave"])
    >>> d.add_utility("comfort", parents=["weather", "umbrella"], table=[[20, 100], [70, 0]])
    >>> d
    <InfluenceDiagram: 1 chance, 1 decision, 1 utility; no-forgetting>
    """

    def __init__(self, *, no_forgetting: bool = True) -> None:
        if not isinstance(no_forgetting, bool | np.bool_):
            raise ModelError(f"no_forgetting must be True or False, not {no_forgetting!r}.")
        self._no_forgetting = bool(no_forgetting)
        self._nodes: dict[str, Node] = {}
        self._positions: dict[str, int] = {}
        self._groups: dict[str, tuple[str, ...]] = {}
        self._shared_rows: list[tuple[_SharedRow, ...]] = []

    # Building

    def add_chance(
        self,
        name: str,
        states: int | Iterable[str],
        *,
        parents: Iterable[str] = (),
        table: TableLike | None = None,
    ) -> None:
        """Add a random variable.

        Parameters
        ----------
        name : str
        states : int or list of str
            A count n gives the states "0" to "n-1".
        parents : list of str
        table : array, mapping or function, optional
            An array has one axis for each parent, then one for `states`. A mapping is keyed by
            the parents' states. A function takes them by position and is evaluated at once.
            Those two give each row as a list, a mapping from states to probabilities, or the
            name of a certain state. The table may be set or learned later.
        """
        node = self._new_node(name, "chance", states, parents)
        self._insert(replace(node, table=self._checked_table(node, table)))

    def add_decision(
        self,
        name: str,
        states: int | Iterable[str],
        *,
        parents: Iterable[str] = (),
        agent: str | None = None,
        allowed: TableLike | None = None,
    ) -> None:
        """Add a decision, taken after those that are already in the diagram.

        Parameters
        ----------
        name : str
        states : int or list of str
            The actions.
        parents : list of str
            What is observed before the decision.
        agent : str, optional
            No-forgetting holds within each agent. Decisions without one share a default agent.
        allowed : array, mapping or function, optional
            A boolean table over `parents` and the actions. A mapping or a function may give a
            row as the names of the allowed actions.
        """
        node = self._new_node(name, "decision", states, parents, agent)
        if allowed is not None:
            node = replace(node, allowed=tables.permissions(axes_of(self, node), allowed))
        self._insert(node)

    def add_memory(
        self,
        name: str,
        states: int | Iterable[str],
        *,
        parents: Iterable[str] = (),
        agent: str | None = None,
    ) -> None:
        """Add a memory node, whose table solvers optimise along with the decisions'.

        Only a diagram with ``no_forgetting=False`` takes memory nodes; `with_memory` makes one.
        """
        if self._no_forgetting:
            raise ModelError(
                f"Node {name!r}: a memory node has no use where nothing is forgotten; create the "
                "diagram with no_forgetting=False, or let with_memory() add the memory nodes."
            )
        self._insert(self._new_node(name, "memory", states, parents, agent))

    def add_utility(
        self, name: str, *, parents: Iterable[str] = (), table: TableLike | None = None
    ) -> None:
        """Add a utility: one number for each combination of its parents' states.

        `table` is an array, a mapping or a function, as for `add_chance`.
        """
        node = self._new_node(name, "utility", (), parents)
        self._insert(replace(node, table=self._checked_table(node, table)))

    def set_table(self, name: str, table: TableLike) -> None:
        """Give a chance or utility node a new table. What it shares changes with it."""
        node = self[name]
        if node.has_policy:
            raise ModelError(
                f"Node {name!r} is a {node.kind} node and has no table; its policy belongs in a "
                "Strategy."
            )
        values = self._checked_table(node, table)
        if values is None:
            raise ModelError(f"Node {name!r}: set_table needs a table, not None.")
        leader = self.group(name)[0]
        changed = {leader: values}
        for rows in sharing.Ties(self).rows if self._shared_rows else ():
            own = [(self._row_label(n, i), values[i]) for n, i in rows if n == leader]
            row = sharing.common_value(own, "probabilities")
            for other, index in rows:
                old = self[other].table
                if row is not None and other != leader and old is not None:
                    changed.setdefault(other, old.copy())[index] = row
        for other, new in changed.items():
            for member in self.group(other):
                self._nodes[member] = replace(self[member], table=new)

    def share(self, names: Iterable[str]) -> None:
        """Make these nodes use one table.

        They need the same kind and states, and parents whose states match by position. Tables
        that are given must be equal, and a node without one takes the group's. Decision and
        memory nodes share their policy. Groups that overlap merge.
        """
        names = name_list("The nodes to share", names)
        leaders = {self.group(name)[0] for name in names}
        members = self._in_order(member for leader in leaders for member in self.group(leader))
        if len(members) < 2:
            return
        for member in members[1:]:
            sharing.check_alike(self, members[0], member, parents=True)
        table = sharing.common_value(((f"Node {m!r}", self[m].table) for m in members), "tables")
        if any(self[member].allowed is not None for member in members):
            sharing.common_value(
                ((f"Node {m!r}", self._mask(m)) for m in members), "allowed actions"
            )
        shared = self.copy() if self._shared_rows else self
        for member in members:
            shared._groups[member] = members
            shared._nodes[member] = replace(self[member], table=table)
        shared._check_rows()
        self._nodes, self._groups = shared._nodes, shared._groups

    def share_rows(self, rows: Iterable[tuple[str, Any]]) -> None:
        """Make single rows, of one table or of several, one distribution.

        Parameters
        ----------
        rows : list of (node, situation)
            A situation is the states of the node's parents, in order or as a mapping from
            their names. The nodes need the same kind and states.
        """
        located = []
        for row in rows:
            if not isinstance(row, tuple | list) or len(row) != 2:
                raise ModelError(f"share_rows takes (node, situation) pairs; {row!r} is not one.")
            name, situation = row
            axes = axes_of(self, name)
            if self[name].kind == "utility":
                raise ModelError(f"Node {name!r} is a utility and has no rows; use share() on it.")
            if isinstance(situation, Mapping) and (extra := set(situation) - set(axes.parents)):
                raise ModelError(f"Node {name!r} has no parent {listed(extra)}; leave it out.")
            states = zip(axes.parent_states, axes.index(situation), strict=True)
            located.append((name, tuple(names[i] for names, i in states)))
            sharing.check_alike(self, located[0][0], name, parents=False)
        tie = tuple(sorted(set(located)))
        if len(tie) > 1 and tie not in self._shared_rows:
            self._shared_rows.append(tie)
            try:
                self._check_rows()
            except ModelError:
                self._shared_rows.pop()
                raise

    # Reading

    @property
    def no_forgetting(self) -> bool:
        """Whether each agent remembers all that it has seen and done."""
        return self._no_forgetting

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The nodes in order of addition."""
        return tuple(self._nodes.values())

    @property
    def groups(self) -> tuple[tuple[str, ...], ...]:
        """The groups of two or more nodes that share a table."""
        return tuple(self._groups[n] for n in self._in_order({g[0] for g in self._groups.values()}))

    @property
    def shared_rows(self) -> tuple[tuple[_SharedRow, ...], ...]:
        """The sets of (node, situation) that were given to `share_rows`."""
        return tuple(self._shared_rows)

    def group(self, name: str) -> tuple[str, ...]:
        """Return the nodes that use this node's table, itself included, in order of addition."""
        return self._groups.get(self[name].name, (name,))

    def information(self, name: str) -> tuple[str, ...]:
        """Return all that a decision or memory node knows, no-forgetting included."""
        if not self[name].has_policy:
            raise ModelError(
                f"Node {name!r} is a {self[name].kind} node; ask about a decision or memory node."
            )
        return Information(self).known(name)

    def __getitem__(self, name: str) -> Node:
        if not isinstance(name, str) or name not in self._nodes:
            raise _UnknownNodeError(f"The diagram has no node {name!r}; {suggest(name, self)}")
        return self._nodes[name]

    def __contains__(self, name: object) -> bool:
        return name in self._nodes

    def __iter__(self) -> Iterator[str]:
        return iter(self._nodes)

    def __len__(self) -> int:
        return len(self._nodes)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, InfluenceDiagram):
            return NotImplemented
        return (
            self.no_forgetting == other.no_forgetting
            and self.nodes == other.nodes
            and self.groups == other.groups
            and sorted(sharing.Ties(self).rows) == sorted(sharing.Ties(other).rows)
        )

    def __repr__(self) -> str:
        counts = Counter(node.kind for node in self.nodes)
        kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(counts.items())) or "empty"
        return f"<InfluenceDiagram: {kinds}; {'no-forgetting' if self.no_forgetting else 'LIMID'}>"

    def _repr_svg_(self) -> str | None:
        from memid.display.diagrams import diagram_svg

        return diagram_svg(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        from memid.display.diagrams import outline

        printer.text(outline(self))

    # Deriving

    def copy(self) -> InfluenceDiagram:
        """Return an equal diagram that changes independently. Tables are not duplicated."""
        twin = InfluenceDiagram(no_forgetting=self._no_forgetting)
        twin._nodes, twin._positions = dict(self._nodes), dict(self._positions)
        twin._groups, twin._shared_rows = dict(self._groups), list(self._shared_rows)
        return twin

    __copy__ = copy

    def with_memory(
        self,
        memory_states: memory.MemoryStates,
        *,
        layout: memory.Layout | None = None,
        stationary: bool = False,
    ) -> InfluenceDiagram:
        """Return a LIMID in which memory nodes stand in for each agent's history.

        The memory node of decision ``D`` is named ``D_memory``, with a suffix if that is taken.
        A memory node that would have no parents is not created. A parent on which `allowed`
        varies stays a direct parent of its decision.

        Parameters
        ----------
        memory_states : int, "lossless" or mapping
            One size for all memory nodes, or a size for each, keyed by its name or its
            decision's. "lossless" gives a node one state for each configuration of its parents,
            which loses nothing against no-forgetting (Proposition 2).
        layout : {"summary", "controller"}, optional
            "summary", the default, is Algorithm 1 of Wu, Kumar and Zilberstein (2011): a decision
            sees what is new since the last one, and a memory of the steps before. In a
            "controller" the memory takes in the new observations and the decision sees only it.
        stationary : bool
            Build a controller whose steps all use one memory table and one decision table.
            The first memory node has its own table, which says where the controller starts.

        Examples
        --------
        >>> d = InfluenceDiagram()
        >>> d.add_decision("test", 2)
        >>> d.add_chance("result", 3, parents=["test"])
        >>> d.add_decision("drill", 2, parents=["result"])
        >>> d.add_chance("market", 2)
        >>> d.add_decision("sale", 2, parents=["market"])
        >>> m = d.with_memory(2)
        >>> m["sale_memory"].parents, m["sale"].parents
        (('test', 'result'), ('sale_memory', 'drill', 'market'))
        """
        target = InfluenceDiagram(no_forgetting=False)
        memory.convert(self, target, memory_states, layout, stationary)
        return target

    # Internals

    def _new_node(
        self,
        name: str,
        kind: Kind,
        states: int | Iterable[str],
        parents: Iterable[str],
        agent: str | None = None,
    ) -> Node:
        if not isinstance(name, str) or not name:
            raise ModelError(f"A node's name must be a non-empty string, not {name!r}.")
        if name in self._nodes:
            raise ModelError(f"The diagram already has a node {name!r}; choose another name.")
        if agent is not None and not isinstance(agent, str):
            raise ModelError(f"Node {name!r}: agent must be a string; write {str(agent)!r}.")
        parents = name_list(f"Node {name!r}: parents", parents)
        for parent in parents:
            if parent == name:
                raise ModelError(
                    f"Node {name!r} is its own parent, which is a cycle; remove it from parents."
                )
            if parent not in self._nodes:
                raise ModelError(
                    f"Node {name!r} has the unknown parent {parent!r}. Add a parent before its "
                    f"child, which also rules out cycles, or {suggest(parent, self)}"
                )
            if self._nodes[parent].kind == "utility":
                raise ModelError(
                    f"Node {name!r} has the utility {parent!r} as a parent; utilities simply add "
                    "up, so use that node's parents instead."
                )
        names = () if kind == "utility" else state_names(name, states)
        return Node(str(name), kind, names, parents, agent=agent)

    def _in_order(self, names: Iterable[str]) -> tuple[str, ...]:
        """Sort the names of nodes into their order of addition."""
        return tuple(sorted(names, key=self._positions.__getitem__))

    def _insert(self, node: Node) -> None:
        """Add a node that is known to be valid here."""
        self._positions[node.name] = len(self._nodes)
        self._nodes[node.name] = node

    def _checked_table(self, node: Node, table: TableLike | None) -> Array | None:
        check = tables.utilities if node.kind == "utility" else tables.probabilities
        return None if table is None else check(axes_of(self, node), table)

    def _mask(self, name: str) -> Mask:
        allowed = self[name].allowed
        return np.broadcast_to(True, axes_of(self, name).shape) if allowed is None else allowed

    def _row_label(self, name: str, index: tuple[int, ...]) -> str:
        return f"The row of {name!r}{axes_of(self, name).given(index)}"

    def _check_rows(self) -> None:
        for rows in sharing.Ties(self).rows if self._shared_rows else ():
            values = {
                self._row_label(name, index): None if table is None else table[index]
                for name, index in rows
                for table in [self._mask(name) if self[name].has_policy else self[name].table]
            }
            what = "allowed actions" if self[rows[0][0]].has_policy else "probabilities"
            sharing.common_value(values.items(), what)


class _UnknownNodeError(ModelError, KeyError):
    """A failed look-up is a `KeyError` too, as for any container."""

    __str__ = ModelError.__str__


def table_of(node: Node) -> Array:
    """Return a chance or utility node's table, which evaluation cannot do without."""
    if node.table is None:
        raise ModelError(
            f"Node {node.name!r} has no table; give it one with table= or "
            f"set_table({node.name!r}, ...)."
        )
    return node.table


def check_complete(diagram: InfluenceDiagram) -> None:
    """Check that `diagram` is a diagram, and has all its tables."""
    if not isinstance(diagram, InfluenceDiagram):
        fix = "build one, or load a file with memid.read(path)"
        raise ModelError(
            f"Expected an InfluenceDiagram, not {type(diagram).__name__}; "
            f"{'pass its .diagram' if hasattr(diagram, 'diagram') else fix}."
        )
    for node in diagram.nodes:
        if not node.has_policy:
            table_of(node)
