"""The exchange between a driver and the ranks that check things for it."""

import json
import signal
import sys
from typing import Any

from benchmarks.worker.answers import answer
from benchmarks.worker.team import Team


def next_order(team: Team, report: object) -> dict[str, Any] | None:
    """Answers with rank 0's report, and gives every rank the next order, or None at the end."""
    given = None
    signal.alarm(0)
    if not team.rank:
        answer(report)
        given = json.loads(sys.stdin.readline() or "null")
    order: dict[str, Any] | None = team.spread(given)
    team.finish_sending()
    if order:
        signal.alarm(order.pop("limit_s"))  # ends a hung rank whose driver has died
    return order
