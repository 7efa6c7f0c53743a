"""Several solvers taking turns, so that each pass over the data serves them all.

A solver is a generator, written as if it had the data to itself. Where it needs a pass it yields a
question, and it is sent the reply once all the others have asked theirs.
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, TypeVar

Question = TypeVar("Question")
Reply = TypeVar("Reply")
Answer = TypeVar("Answer")


def together(
    solvers: Sequence[Generator[Question, Reply, Answer]],
    reply: Callable[[list[Question]], Iterable[Reply]],
) -> list[Answer]:
    """What each generator returns. One call of `reply` serves all that they yield in a turn."""
    results: dict[int, Answer] = {}
    replies: dict[int, Any] = dict.fromkeys(range(len(solvers)))
    while True:
        asked = {}
        for number, sent in replies.items():
            try:
                asked[number] = solvers[number].send(sent)
            except StopIteration as end:
                results[number] = end.value
        if not asked:
            return [results[number] for number in range(len(solvers))]
        replies = dict(zip(asked, reply(list(asked.values())), strict=True))
