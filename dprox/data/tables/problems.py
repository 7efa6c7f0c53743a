"""Collecting what is wrong with a table, so that one message can name it all."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import zip_longest

from dprox.errors import InputError
from dprox.messages import listing

DESCRIBED_PER_KIND = 5


class TableProblems:
    """The first problem of each kind in each column or file."""

    def __init__(self) -> None:
        self._messages: dict[str, list[str]] = defaultdict(list)
        self._subjects: dict[str, dict[str, None]] = defaultdict(dict)

    def __bool__(self) -> bool:
        return bool(self._messages)

    def add(self, kind: str, subject: str, describe: Callable[[], str]) -> None:
        """`describe` may read the file again, so only the first few of a kind are described."""
        subjects = self._subjects[kind]
        if subject not in subjects and len(subjects) < DESCRIBED_PER_KIND:
            self._messages[kind].append(describe())
        subjects[subject] = None

    def merge(self, later: "TableProblems") -> None:
        for kind, subjects in later._subjects.items():
            for subject, message in zip_longest(subjects, later._messages[kind]):
                self.add(kind, subject, message.__str__)

    @contextmanager
    def catching(self, kind: str, subject: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.add(kind, subject, error.__str__)

    def check(self) -> None:
        parts = []
        for kind, messages in self._messages.items():
            others = list(self._subjects[kind])[len(messages) :]
            parts += messages + ([f"Also {kind}: {listing(others, 40)}."] if others else [])
        if len(parts) > 1:
            count = sum(map(len, self._subjects.values()))
            numbered = " ".join(f"({i}) {part}" for i, part in enumerate(parts, 1))
            raise InputError(f"The table has {count} problems. {numbered}")
        if parts:
            raise InputError(parts[0])
