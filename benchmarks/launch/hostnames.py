"""Whether a rank turned up on the host that it was meant for."""

from collections.abc import Iterable, Set


def short_names(hosts: Iterable[str]) -> set[str]:
    return {host.partition(".")[0] for host in hosts}


def is_another_host(expected: str, own_names: Iterable[str], listed: Set[str]) -> bool:
    """Whether a node that calls itself `own_names` is a different one of the `listed` short names.

    An address or an alias matches no name that a node gives itself, and proves nothing.
    """
    names = short_names(own_names)
    return bool(names & listed) and not names & short_names([expected])
