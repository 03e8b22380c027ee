"""Numbers and words as Open MPI takes them from a file: it skips whatever else it meets."""

import re

from tuning_json.findings import Finding, Severity, shown

IGNORED = "Open MPI silently ignores the whole file"
_BYTE_ORDER_MARK = "\ufeff"

# scanf's %li. A sign that no digit follows is lost, together with the character after it.
_NUMBER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[0-7]*|[0-9]+)")
_SKIPPED = re.compile(r"[-+][^0-9]|[^-+#0-9\s]+|[-+]\Z")
_BLANK = re.compile(r"(?:\s+|#[^\n]*)*+")
_WORD = re.compile(r"\S{1,32}")
_GLUED = re.compile(r"[A-Za-z]\w*|[._][0-9]\w*|[0-9]+|,[0-9]{3}(?=\s)")
_MOST_DIGITS = 19  # of a C long


class Unreadable(Exception):
    """What makes Open MPI drop the file."""

    def __init__(self, line: int, problem: str, fix: str) -> None:
        self.finding = Finding(Severity.ERROR, (), line, problem, IGNORED, fix)


class Scanner:
    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0
        self.line = 1
        self.findings: list[Finding] = []
        self._has_skipped = False

    def take(self, pattern: str | re.Pattern[str]) -> str:
        """What matches right here, if anything does."""
        found = re.compile(pattern).match(self._text, self._at)
        taken = found[0] if found else ""
        self._at += len(taken)
        self.line += taken.count("\n")
        return taken

    def sees(self, pattern: str) -> bool:
        return bool(re.compile(pattern).match(self._text, self._at))

    def has_number(self) -> bool:
        """Skips up to the next one."""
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
