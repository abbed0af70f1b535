"""Choosing between the two conventions in which a file's numbers, or its dates, can be read."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from batchwork.files.read.columns import BadCellError
from batchwork.files.read.grid import BadFileError

# A cell's value in each of the two conventions, or None where it makes no sense.
Readings = tuple[str | None, str | None]


class Spelling(ABC):
    """`first_cells` gives all such cells from the top of the file, a few at a time."""

    noun: str
    setting: str
    conventions: tuple[str, str]

    def __init__(
        self, chosen: str | None, first_cells: Callable[[], Iterable[Iterable[str]]]
    ) -> None:
        self.chosen = chosen
        self._first_cells = first_cells

    @abstractmethod
    def readings(self, cells: Iterable[str]) -> dict[str, Readings]: ...

    def choose(
        self, odd: Mapping[str, int], by_habit: Callable[[list[str]], str | None] = lambda _: None
    ) -> None:
        """If it makes a difference to one of these cells, given with their lines."""
        readings = self.readings(odd)
        if all(first == second for first, second in readings.values()):
            return
        shown = self._survey()
        doubts = [cell for cell, (a, b) in readings.items() if a and b and a != b]
        if not shown and (habit := by_habit(doubts)):
            shown = [habit]
        if doubts and len(shown) != 1:
            cell = min(doubts, key=odd.__getitem__)
            first, second = readings[cell]
            raise BadFileError(
                f'"{cell}" is ambiguous: it may mean {first} or {second}, and the file does not'
                f' settle which. Set {self.setting} to "{self.conventions[0]}"'
                f' or "{self.conventions[1]}"',
                odd[cell],
            )
        self.chosen = (shown or self._shown_by(readings))[0]

    def unreadable(self) -> BadCellError:
        given = f' in a file whose {self.setting} is "{self.chosen}"' if self.chosen else ""
        return BadCellError(f"is not a {self.noun}{given}")

    def _survey(self) -> list[str]:
        """The conventions of the first cells that show any."""
        for cells in self._first_cells():
            if shown := self._shown_by(self.readings(c for c in cells if c and type(c) is str)):
                return shown
        return []

    def _shown_by(self, readings: Mapping[str, Readings]) -> list[str]:
        """The conventions that some cell needs in order to make sense, commonest first."""
        needs = (
            self.conventions[a is None] for a, b in readings.values() if (a is None) != (b is None)
        )
        return [convention for convention, _ in Counter(needs).most_common()]
