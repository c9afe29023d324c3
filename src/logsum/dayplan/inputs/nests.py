"""This module reads the [nests] table of a day-plan model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from logsum.core.errors import suggestion
from logsum.core.formula.parse import Formulas
from logsum.core.formula.tree import ONE, Node, substitute, text
from logsum.core.section import Section

_READS = ("purpose",)


@dataclass(frozen=True)
class ModeGroup:
    """These modes are closer substitutes for each other than for the rest."""

    name: str
    modes: tuple[int, ...]
    scale: Node


@dataclass(frozen=True)
class Nests:
    """This holds the scales, as formulas of the parameters and `purpose`."""

    mode: Node = ONE
    groups: tuple[ModeGroup, ...] = ()
    destination: Node | None = None  # by default the scale just above it

    def group_of(self, mode: int) -> ModeGroup | None:
        return next((group for group in self.groups if mode in group.modes), None)

    def scales(self, mode: int, purpose: str) -> tuple[Node, Node, Node]:
        """Return a trip's scales of destinations, its group and modes. Outside any group, the last two are equal."""
        middle = group.scale if (group := self.group_of(mode)) else self.mode
        lowest, middle, top = (
            substitute(scale, {"purpose": text(purpose)}) for scale in (self.destination or middle, middle, self.mode)
        )
        return lowest, middle, top

    def formulas(self) -> dict[str, Node]:
        """Return the scales by the key that each was written under."""
        written = {
            "mode": self.mode,
            **{f"{g.name}.scale": g.scale for g in self.groups},
            "destination": self.destination,
        }
        return {f"nests.{key}": scale for key, scale in written.items() if scale}


def read_nests(table: Section, modes: Sequence[str], formulas: Formulas) -> Nests | None:
    """Read [nests]. Return None where every scale is 1, which is the plain logit."""
    groups: list[ModeGroup] = []
    for name in (name for name in table if name not in ("mode", "destination")):
        if not isinstance(table.content[name], Mapping):
            hint = suggestion(name, ["mode", "destination"])
            table.fault(name, f'a group is written {{ modes = ["bus", "tram"], scale = "transit_scale" }}.{hint}')
            continue
        entry, members = table.section(name).expect([], required=["modes", "scale"]), []
        for mode in dict.fromkeys(entry.values("modes")):
            if mode not in modes:
                entry.fault("modes", f'there is no mode "{mode}".{suggestion(str(mode), modes)}')
            elif others := [group.name for group in groups if modes.index(mode) in group.modes]:
                entry.fault("modes", f"{mode} is already in the group {others[0]}.")
            else:
                members.append(modes.index(mode))
        if "modes" in entry and not entry.values("modes"):
            entry.fault("modes", "names no mode.")
        groups.append(ModeGroup(name, tuple(members), formulas.expression(entry, "scale", _READS) or ONE))
    top, lowest = (formulas.expression(table, key, _READS) for key in ("mode", "destination"))
    nests = Nests(top or ONE, tuple(groups), lowest)
    for where, scale in nests.formulas().items():
        if scale.op == "number" and not 0 < scale.value < float("inf"):
            table.faults.add(f"{where}: a scale must be above 0, not {scale.value:g}.")
    return nests if set(nests.formulas().values()) != {ONE} else None
