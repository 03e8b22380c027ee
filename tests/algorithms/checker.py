"""Proves an algorithm of our own right, by running its C's steps on symbols in place of data.

A chunk is cut at every fraction that any step names. Each piece of a buffer then holds a term: a
member's number for its contribution, or a pair of terms for their reduction. So one run covers
every size of message, every operation and, since no piece may be overwritten, every timing.
"""

import ctypes
from collections import defaultdict, deque
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from algorithms import hierarchical
from algorithms.collectives import collective
from algorithms.hierarchical.entries import MODES_OF

SEND, RECEIVE, COMBINE, COPY = range(4)
INPUT, OUTPUT = range(2)
WHOLE = (0.0, 1.0)


class Unsound(AssertionError):
    pass


class Step(NamedTuple):
    action: int
    buffer: int
    span: tuple[float, float]  # equal fractions give equal floats, and small unequal ones never do
    other: int  # the peer, or the buffer that is combined or copied into
    round: int


@dataclass
class Program:
    steps: list[Step]
    buffers: list[tuple[float, float]]  # the span that each holds


class _CProgram(ctypes.Structure):
    _fields_ = (
        ("step_count", ctypes.c_int),
        ("buffer_count", ctypes.c_int),
        ("steps", ctypes.POINTER(ctypes.c_int * 8)),
        ("buffers", ctypes.POINTER(ctypes.c_int * 4)),
    )


class _CAlgorithm(ctypes.Structure):
    _fields_ = (("name_and_functions", ctypes.c_void_p * 5), ("treats_all_alike", ctypes.c_bool))


class _CScheme(ctypes.Structure):
    _fields_ = (("algorithm", ctypes.POINTER(_CAlgorithm)), ("parameters", ctypes.c_int * 3))


class _CTeam(ctypes.Structure):
    _fields_ = (
        ("scheme", _CScheme),
        ("pattern", ctypes.c_int),
        ("members", ctypes.c_void_p),
        ("size", ctypes.c_int),
        ("prepared", ctypes.c_void_p),
    )


@cache
def _library():
    loaded = ctypes.CDLL(str(hierarchical.build_steps()))
    loaded.scheme_of.restype, loaded.write_program.restype = _CScheme, ctypes.c_bool
    return loaded


def programs_of(name, scheme, placement, root=0):
    """Return each member's program. The root is a member too."""
    places = [(n.group, n.switch, i) for i, n in enumerate(placement.nodes)] * placement.ppn
    members = (ctypes.c_int * 4 * len(places))(*((*p, rank) for rank, p in enumerate(places)))
    _library().sort_members(members, len(members))
    named = _library().scheme_of(scheme.algorithm.encode(), scheme.modes.encode(), scheme.radix, 0)
    team = _CTeam(named, list(MODES_OF).index(name), ctypes.addressof(members), len(members))
    programs = [_read(team, member, root) for member in range(len(members))]
    _library().free(ctypes.c_void_p(team.prepared))
    if named.algorithm.contents.treats_all_alike:
        needs = {
            (sum(s.action in (SEND, RECEIVE) for s in p.steps), *p.buffers[2:]) for p in programs
        }
        _require(len(needs) == 1, "members differ in their messages or their scratch")
    return programs


def _read(team, member, root):
    written = _CProgram()
    assert _library().write_program(ctypes.byref(written), ctypes.byref(team), member, root)
    steps = written.steps[: written.step_count]
    program = Program(
        [Step(*step[:2], _span(*step[2:6]), *step[6:]) for step in steps],
        [_span(*span) for span in written.buffers[: written.buffer_count]],
    )
    _library().free_program(ctypes.byref(written))
    return program


def _span(a, b, c, d):
    return a / b, c / d


def prove(name, programs, root=0):
    """Raise Unsound unless all members finish, each with the right result in the same bits."""
    called, members = collective(name), range(len(programs))
    run = _Run(programs, givers=[root] if name in ("bcast", "scatter") else members)
    run.finish()
    takers = [member for member in members if called.result(member, len(members), root)]
    inputs, outputs = ([p.buffers[buffer] for p in programs] for buffer in (INPUT, OUTPUT))
    blocks = [(member / len(members), (member + 1) / len(members)) for member in members]
    for spans, has_blocks in ((inputs, called.gathers), (outputs, called.scatters)):
        _require(sorted(spans) == (blocks if has_blocks else [WHOLE] * len(members)), "bad blocks")

    results = defaultdict(set)
    for member in members:
        for piece in run.pieces(outputs[member]):
            term = run.terms.get((member, OUTPUT, piece))
            _require(term is None or member in takers, f"{member} must not write its output")
            _require(term is not None or member not in takers, f"{member} lacks a result")
            results[piece] |= {term} - {None}
    for piece, terms in results.items():
        expected = [member for member in members if (member, INPUT, piece) in run.terms]
        for term in terms:
            found = sorted(_contributions(term))
            _require(found == expected, f"a result has the contributions {found}, not {expected}")
        _require(len(terms) <= 1, "members reduce in different orders")


def _contributions(term):
    return [term] if isinstance(term, int) else [c for part in term for c in _contributions(part)]


def _require(condition, fault):
    if not condition:
        raise Unsound(fault)


class _Run:
    def __init__(self, programs, givers):
        self.programs = programs
        spans = [span for p in programs for span in (*p.buffers, *(s.span for s in p.steps))]
        index = {cut: i for i, cut in enumerate(sorted({cut for span in spans for cut in span}))}
        self.pieces = cache(lambda span: range(index[span[0]], index[span[1]]))
        self.terms = {  # by member, buffer and piece
            (member, INPUT, piece): member
            for member in givers
            for piece in self.pieces(programs[member].buffers[INPUT])
        }
        self.sent_from = set()
        self.under_way = defaultdict(deque)  # by source and target

    def finish(self):
        """Run every member until it waits. Sends wait for nothing, so the order cannot matter."""
        actions = self._send, self._receive, self._combine, self._copy
        left = [deque(program.steps) for program in self.programs]
        for member, steps in enumerate(left):
            rounds = [step.round for step in steps]
            _require([0, *rounds] == sorted([0, *rounds]), f"the rounds of {member} fall")
        while waiting := sum(map(len, left)):
            for member, steps in enumerate(left):
                while steps and self._can_take(member, steps[0]):
                    step = steps.popleft()
                    actions[step.action](member, step)
            _require(sum(map(len, left)) < waiting, "deadlock: all wait for a message")
        _require(not any(self.under_way.values()), "deadlock: a message is never received")

    def _can_take(self, member, step):
        return step.action != RECEIVE or self.under_way[step.other, member]

    def _places(self, member, buffer, span):
        buffers = self.programs[member].buffers
        _require(0 <= buffer < len(buffers), f"{member} has no buffer {buffer}")
        start, end = buffers[buffer]
        _require(start <= span[0] <= span[1] <= end, f"{member} oversteps buffer {buffer}")
        return [(member, buffer, piece) for piece in self.pieces(span)]

    def _read(self, places):
        _require(all(place in self.terms for place in places), "data is read before it is there")
        return [self.terms[place] for place in places]

    def _send(self, member, step):
        places = self._places(member, step.buffer, step.span)
        self.sent_from.update(places)
        self.under_way[member, step.other].append((step, self._read(places)))

    def _receive(self, member, step):
        send, terms = self.under_way[step.other, member].popleft()
        _require((send.span, send.round) == (step.span, step.round), "a message's ends differ")
        self._fill(member, step.buffer, step.span, terms)

    def _copy(self, member, step):
        terms = self._read(self._places(member, step.buffer, step.span))
        self._fill(member, step.other, step.span, terms)

    def _fill(self, member, buffer, span, terms):
        places = self._places(member, buffer, span)
        is_unused = buffer != INPUT and not any(place in self.terms for place in places)
        _require(is_unused, f"{member} writes over other data")
        self.terms.update(zip(places, terms, strict=True))

    def _combine(self, member, step):
        _require(step.other != INPUT, "a reduction changes the input")
        _require(step.buffer != step.other, "a buffer is combined into itself")
        given, onto = (self._places(member, b, step.span) for b in (step.buffer, step.other))
        _require(self.sent_from.isdisjoint(onto), f"{member} changes what it is sending")
        pairs = zip(self._read(given), self._read(onto), strict=True)
        self.terms.update(zip(onto, pairs, strict=True))
