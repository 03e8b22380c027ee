"""Rules files to and from text, with the leniency of Open MPI's own readers."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from algorithms.openmpi.catalog import TUNED
from topology.errors import suggest
from tuning_json.findings import Finding, Severity, shown
from tuning_json.openmpi.rules import (
    LEVELS,
    Block,
    Choice,
    Component,
    Entry,
    HanChoice,
    RulesFile,
    Section,
    TunedChoice,
)

IGNORED = "Open MPI silently ignores the whole file"
_BYTE_ORDER_MARK = "\ufeff"

# scanf's %li. A sign that no digit follows is lost, together with the character after it.
_NUMBER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[0-7]*|[0-9]+)")
_SKIPPED = re.compile(r"[-+][^0-9]|[^-+#0-9\s]+|[-+]\Z")
_BLANK = re.compile(r"(?:\s+|#[^\n]*)*+")
_WORD = re.compile(r"\S{1,32}")
_GLUED = re.compile(r"[A-Za-z]\w*|[._][0-9]\w*|[0-9]+|,[0-9]{3}(?=\s)")
_MOST_DIGITS = 19  # of a C long

_VERSION_LINE = "rule-file-version-"
_NAMES = {tuned.number: name for name, tuned in TUNED.items()} | {
    5: "alltoallw",
    10: "gatherv",
    16: "scatterv",
    17: "neighbor_allgather",
    18: "neighbor_allgatherv",
    19: "neighbor_alltoall",
    20: "neighbor_alltoallv",
    21: "neighbor_alltoallw",
}
_COLLECTIVES = [_NAMES[number] for number in range(len(_NAMES))]
_COMPONENTS = ("self", "basic", "libnbc", "tuned", "sm", "adapt", "han")
_HAN_ALGORITHMS = {
    "barrier": ("default", "simple"),
    **dict.fromkeys(("allgather", "bcast", "gather", "scatter"), ("default", "intra", "simple")),
    **dict.fromkeys(("allreduce", "reduce"), ("default", "intra", "simple", "reproducible")),
}


class Unreadable(Exception):
    """A fault that makes Open MPI drop the whole file."""

    def __init__(self, line: int, problem: str, fix: str) -> None:
        self.finding = Finding(Severity.ERROR, (), line, problem, IGNORED, fix)


class Scanner:
    """A reader of numbers and words that, like Open MPI's, skips whatever else it meets."""

    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0
        self.line = 1
        self.findings: list[Finding] = []
        self._has_skipped = False

    def take(self, pattern: str | re.Pattern[str]) -> str:
        """Consume and return the text that matches right here, which may be none."""
        found = re.compile(pattern).match(self._text, self._at)
        taken = found[0] if found else ""
        self._at += len(taken)
        self.line += taken.count("\n")
        return taken

    def sees(self, pattern: str) -> bool:
        return bool(re.compile(pattern).match(self._text, self._at))

    def has_number(self) -> bool:
        """Skip to the next number, and tell whether there is one."""
        self.take(_BLANK)
        while skipped := self.take(_SKIPPED):
            if not self._has_skipped and skipped.strip(f",;{_BYTE_ORDER_MARK}"):
                self._has_skipped = True
                effect = "Open MPI skips it, but would take any digit in such text for a field"
                problem = f"'{shown(skipped)}' is not a number"
                self.note(Severity.WARNING, problem, effect, "start comments with #")
            self.take(_BLANK)
        return self._at < len(self._text)

    def number(self, what: str) -> int:
        if not self.has_number():
            raise self._cut_short(what)
        digits = self.take(_NUMBER)
        bare = digits.lstrip("+-").lower()
        base = 16 if bare.startswith("0x") else 8 if bare.startswith("0") else 10
        if len(bare) > _MOST_DIGITS or (value := int(digits, base)) < 0:
            problem = f"{what} is {shown(digits)}"
            raise Unreadable(self.line, problem, "give a whole number from 0 to 18 digits")
        if glued := _GLUED.match(self._text, self._at):
            problem = f"{what} is spelt '{shown(digits + glued[0])}'"
        elif base == 8 and value != int(digits):
            problem = f"{what}, {digits}, has a leading zero, which means octal"
        else:
            return value
        self.note(Severity.ERROR, problem, f"Open MPI reads {value}", "write plain digits")
        return value

    def word(self, what: str) -> str:
        self.take(_BLANK)
        if not (word := self.take(_WORD)):
            raise self._cut_short(what)
        return word

    def takes_sign(self, sign: str) -> bool:
        self.take(_BLANK)
        return bool(self.take(re.escape(sign)))

    def note(self, severity: Severity, problem: str, consequence: str, fix: str) -> None:
        self.findings.append(Finding(severity, (), self.line, problem, consequence, fix))

    def _cut_short(self, what: str) -> Unreadable:
        line = self._text.rstrip().count("\n") + 1
        fix = "make each count match what follows it"
        if re.search("#.*\r[^\n]", self._text):
            fix = "a comment does not end at a lone CR, so save the file with LF"
        return Unreadable(line, f"the file ends before {what}", fix)


def component_of(text: str) -> Component | None:
    """Tell which component's rules this looks like, or None for other text such as JSON."""
    bare = re.sub("#.*", "", text)
    if "{" in bare or not re.search(
        rf"(?m)^\ufeff?[ \t]*([0-9]+[\s,;]|{_VERSION_LINE})", bare + " "
    ):
        return None
    is_hans = re.search(rf"[0-9]\s+({'|'.join((*LEVELS, *_COMPONENTS))})\b", bare)
    return Component.HAN if is_hans else Component.TUNED


def parse(text: str, component: Component) -> tuple[RulesFile | None, list[Finding]]:
    """Return the rules and findings. If Open MPI would drop the file, the rules are None."""
    scanner = Scanner(text)
    try:
        read = _han_sections if component is Component.HAN else _tuned_sections
        sections = tuple(read(scanner))
    except Unreadable as error:
        return None, [*scanner.findings, error.finding]
    if scanner.has_number():
        problem, fix = "the counts end the file before this line", "make them match what follows"
        scanner.note(Severity.ERROR, problem, "Open MPI silently ignores the rest", fix)
    return RulesFile(component, sections), scanner.findings


def _tuned_sections(scanner: Scanner) -> Iterator[Section]:
    version = scanner.take(f"{_VERSION_LINE}[0-9]{{1,9}}").removeprefix(_VERSION_LINE)
    if version:
        effect = "releases before 4.1.8 and 5.0.7 silently ignore the whole file"
        fix = "leave it out unless a rule has a fifth field"
        scanner.note(Severity.WARNING, "the file names its version", effect, fix)
    elif scanner.sees(rf"(?:\ufeff|\s|#[^\n]*)++{_VERSION_LINE}"):
        fix = "remove what comes before it, also a byte-order mark"
        raise Unreadable(1, f"'{_VERSION_LINE}' does not start the file", fix)
    if (count := scanner.number("the number of collectives")) > len(_NAMES):
        raise Unreadable(scanner.line, f"it promises {count} collectives", "there are only 22")
    for _ in range(count):
        name = _named(scanner, str(scanner.number("a collective's id")), "collective", _COLLECTIVES)
        line, read = scanner.line, partial(_tuned_choice, scanner, int(version or 1) > 1)
        yield Section(name, tuple(_blocks(scanner, read, Component.TUNED)), line=line)


def _tuned_choice(scanner: Scanner, has_requests: bool) -> TunedChoice:
    line = scanner.line
    fields = [
        scanner.number(f"a rule's {what}") for what in ("algorithm", "fan-out", "segment size")
    ]
    if has_requests and scanner.sees("[ \t]*[0-9]"):
        fields.append(scanner.number("a rule's requests"))
    if scanner.line > line and not scanner.findings:
        problem = f"the rule of line {line} takes its last fields from this line"
        effect = "a missing or stray number may have shifted all that follow"
        scanner.note(Severity.WARNING, problem, effect, "give each rule four numbers")
    return TunedChoice(*fields)


def _han_sections(scanner: Scanner) -> Iterator[Section]:
    for _ in range(scanner.number("the number of collectives")):
        name = _named(scanner, scanner.word("a collective"), "collective", _COLLECTIVES)
        for _ in range(scanner.number("the number of levels")):
            level = _named(scanner, scanner.word("a level"), "level", LEVELS)
            line, read = scanner.line, partial(_han_choice, scanner, name)
            yield Section(name, tuple(_blocks(scanner, read, Component.HAN)), level, line)


def _han_choice(scanner: Scanner, collective: str) -> HanChoice:
    component, algorithm = scanner.word("a component"), "default"
    if component not in _COMPONENTS:
        problem = f"'{shown(component)}' is no component's name"
        raise Unreadable(scanner.line, problem, suggest(component, _COMPONENTS))
    if component == Component.HAN and scanner.takes_sign("@"):
        valid = _HAN_ALGORITHMS.get(collective, ("default",))
        algorithm = _named(scanner, scanner.word("an algorithm"), "algorithm", valid)
    if scanner.takes_sign("["):  # segment sizes, which HAN reads and forgets
        scanner.take(r"[^]]*]")
    return HanChoice(component, None if algorithm == "default" else algorithm)


def _named(scanner: Scanner, word: str, what: str, names: Sequence[str]) -> str:
    """Return the name that a word gives, either as itself or by its id."""
    known = {str(number): name for number, name in enumerate(names)} | {n: n for n in names}
    if word not in known:
        fix = f"ids end at {len(names) - 1}" if word.isdigit() else suggest(word, names)
        raise Unreadable(scanner.line, f"there is no {what} '{shown(word)}'", fix)
    return known[word]


def _blocks(scanner: Scanner, read: Callable[[], Choice], component: Component) -> Iterator[Block]:
    is_hans = component is Component.HAN
    for index in range(scanner.number("the number of communicator sizes")):
        ranks, line = scanner.number("a communicator size"), scanner.line
        if is_hans and (not ranks or (not index and ranks > 1)):
            raise Unreadable(line, f"HAN's communicator sizes start at {ranks}", "start at 1")
        entries: list[Entry] = []
        for _ in range(scanner.number("the number of rules")):
            from_bytes, at = scanner.number("a message size"), scanner.line
            if not entries and from_bytes > is_hans:
                problem = f"the first rule for {ranks} ranks starts at {from_bytes} bytes"
                raise Unreadable(at, problem, "put a rule for 0 bytes first")
            entries.append(Entry(from_bytes, read(), at))
        yield Block(ranks, tuple(entries), line)


def format_rules(rules: RulesFile, comments: Sequence[str] = ()) -> str:
    """Write the form that every release reads, unless a rule has the fifth field of a later one."""
    is_tuned = rules.component is Component.TUNED
    names = dict.fromkeys(section.collective for section in rules.sections)
    has_requests = any(candidate.get("requests") for candidate in rules.candidates)
    lines = [f"{_VERSION_LINE}2"] if has_requests else []
    lines += [*(f"# {comment}" for comment in comments), f"{len(names)}  # collectives"]
    for name in names:
        levels = [section for section in rules.sections if section.collective == name]
        opening = f"{_COLLECTIVES.index(name)}" if is_tuned else f"{name} {len(levels)}"
        for section in levels:
            level = "" if is_tuned else f" {section.level}"
            lines.append(f"{opening}{level} {len(section.blocks)}  # {name}, communicator sizes")
            lines += (line for block in section.blocks for line in _lines_of(block, name))
            opening = ""
    return "".join(f"{line}\n" for line in lines)


def _lines_of(block: Block, collective: str) -> Iterator[str]:
    yield f"  {block.from_ranks} {len(block.entries)}  # ranks, rules"
    for entry in block.entries:
        is_tuned = isinstance(entry.choice, TunedChoice)
        meaning = f"  # {entry.choice.candidate(collective)}" if is_tuned else ""
        yield f"    {entry.from_bytes} {entry.choice}{meaning}"
