"""A rank's loaders, each from its own folder, and what the loop uses them for."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ....model import Flags, Ints
from ...intervals import Intervals
from ..roles import training_loaders
from .names import LOADER_NAME
from .side_file import Events, Kind, LoaderHeader

# The recorder named a loader by the line that made it, which for these lies inside Accelerate.
_ACCELERATE_SITE = re.compile(r"loader-data_loader-line1\d{3}")


@dataclass(frozen=True, eq=False)
class Loader:
    """What one version 1 folder holds of one rank."""

    name: str
    header: LoaderHeader
    fetches: Intervals
    level: Ints
    events: Events

    @cached_property
    def site(self) -> str:
        """The same for all loaders that one line made."""
        match = LOADER_NAME.fullmatch(self.name)
        return f"loader-{match[1]}-line{match[2]}" if match else self.name

    @property
    def is_accelerates(self) -> bool:
        return bool(_ACCELERATE_SITE.fullmatch(self.site))

    def placed(self, kind: Kind) -> Events:
        """The events of one kind, each with the `row` of the fetch that follows it."""
        found: Events = self.events[self.events["kind"] == kind]
        stamps = found["start_ns"] - (kind is Kind.EPOCH_START)
        found["row"] = np.searchsorted(self.fetches.start_ns, stamps, "right")
        return found

    @cached_property
    def epochs(self) -> Events:
        """Each `iter()` that gave a recorded batch."""
        epochs, drops = self.placed(Kind.EPOCH_START), self.placed(Kind.DROPPED_STEPS)
        epochs = epochs[np.diff(epochs["row"], append=len(self.fetches)) > 0]
        # An epoch that began among dropped steps did not begin at the row that follows them.
        next_drop = np.searchsorted(drops["start_ns"], epochs["start_ns"], "right")
        return epochs[np.flatnonzero(np.append(drops["row"], -1)[next_drop] != epochs["row"])]

    @cached_property
    def epoch_ends(self) -> Events:
        """Each `next()` that found no batch. That of a second iterator amid an epoch is no end."""
        ends = self.placed(Kind.EPOCH_END)
        ends = ends[np.diff(ends["row"], prepend=0) > 0]
        return ends[np.isin(ends["row"], [*self.epochs["row"], len(self.fetches)])]

    @cached_property
    def without_gradients(self) -> Flags:
        """For each fetch, whether its epoch began with gradients off."""
        lengths = np.diff(self.epochs["row"], prepend=0, append=len(self.fetches))
        return np.repeat(np.append(False, self.epochs["without_gradients"] > 0), lengths)

    @property
    def is_read_in_background(self) -> bool:
        """Half of the epochs are enough: a script may first look at one batch by itself."""
        kinds = self.events["kind"]
        in_background = int((kinds == Kind.BACKGROUND_EPOCH).sum())
        return 0 < 2 * in_background >= int((kinds == Kind.EPOCH_START).sum())


@dataclass(frozen=True, eq=False)
class Role:
    """A loader, or those that one line made one after another, as for each epoch."""

    loaders: list[Loader]
    trains: bool = False

    @classmethod
    def group(cls, loaders: list[Loader]) -> list[Self]:
        roles: list[Self] = []
        for loader in sorted(loaders, key=lambda loader: loader.fetches.start_ns[0]):
            role = next((role for role in roles if role._goes_on_with(loader)), None)
            if role is None:
                roles.append(cls([loader]))
            else:
                role.loaders.append(loader)
        return roles

    @property
    def first(self) -> Loader:
        return self.loaders[0]

    @cached_property
    def fetches(self) -> Intervals:
        return Intervals(
            np.concatenate([loader.fetches.start_ns for loader in self.loaders]),
            np.concatenate([loader.fetches.end_ns for loader in self.loaders]),
        )

    @property
    def has_gradients(self) -> bool:
        """Lightning and most loops turn them off before an evaluation's `iter()`; Trainer after."""
        return not all(loader.without_gradients.all() for loader in self.loaders)

    def _goes_on_with(self, loader: Loader) -> bool:
        last = self.loaders[-1]
        # A library or a helper makes every kind of loader on one line.
        return (
            (loader.site, loader.header.workers, loader.header.batch_size)
            == (last.site, last.header.workers, last.header.batch_size)
            and loader.without_gradients.all() == last.without_gradients.all()
            and len(loader.fetches) <= len(self.first.fetches)
            and len(last.fetches) == len(self.first.fetches)
            and loader.fetches.start_ns[0] > last.fetches.end_ns[-1]
            and (len(self.loaders) > 1 or len(loader.fetches) == len(last.fetches))
        )


def outside_the_loop(loaders: list[Loader]) -> list[Loader]:
    """Those that a background thread or another recorded loader reads: their waits are not its."""
    hidden = [loader for loader in loaders if loader.is_read_in_background]
    own = [loader for loader in loaders if loader not in hidden]
    if len(own) < 2:
        return hidden if own else hidden[1:]
    start = np.concatenate([loader.fetches.start_ns for loader in own])
    order = np.argsort(start, kind="stable")
    end = np.concatenate([loader.fetches.end_ns for loader in own])[order]
    owner = np.repeat(np.arange(len(own)), [len(loader.fetches) for loader in own])[order]
    latest = np.maximum.accumulate(end)
    around = owner[np.searchsorted(latest, latest)]
    nested = np.bincount(owner, (end < latest) & (around != owner), len(own))
    return hidden + [
        loader for loader, count in zip(own, nested, strict=True) if 2 * count > len(loader.fetches)
    ]


def assign_roles(loaders: list[Loader]) -> list[Role]:
    """The main training loader comes first, and the others in the order of their first batch."""
    roles = Role.group(loaders)
    training = training_loaders(
        [role.fetches for role in roles],
        [role.first.header.batch_size for role in roles],
        [index for index, role in enumerate(roles) if role.has_gradients],
    )
    order = dict.fromkeys([training[0], *range(len(roles))])
    return [Role(roles[index].loaders, trains=index in training) for index in order]
