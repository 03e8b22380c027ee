"""Time limits as Slurm reads and prints them."""

import re

_SLURM_TIME = re.compile(r"(?:(\d{1,5})-)?(\d{1,7})(?::(\d{1,7}))?(?::(\d{1,7}))?", re.ASCII)


def parse_slurm_time_s(text: str) -> int | None:
    """Seconds from M, M:S, H:M:S, D-H, D-H:M or D-H:M:S; None for anything else (UNLIMITED)."""
    match = _SLURM_TIME.fullmatch(text)
    if not match:
        return None
    days, *parts = match.groups()
    units_s = (3600, 60, 1) if days or parts[2] else (60, 1, 0)
    clock_s = sum(int(part or 0) * unit_s for part, unit_s in zip(parts, units_s, strict=True))
    return int(days or 0) * 86400 + clock_s


def format_slurm_time(time_s: int) -> str:
    days, hours = divmod(time_s // 3600, 24)
    return f"{f'{days}-' if days else ''}{hours:02}:{time_s // 60 % 60:02}:{time_s % 60:02}"
