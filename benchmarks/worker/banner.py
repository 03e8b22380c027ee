"""Reading what MPI_Get_library_version returns."""

import re

_FIRST_RELEASE = re.compile(r"(.*?)v?(\d+\.\d[\w.]*)")


def name_and_release(banner: str) -> tuple[str, str]:
    """The first dotted number is the release, and the words before it on its line are the name."""
    found = _FIRST_RELEASE.search(banner)
    before, release = found.groups() if found else (banner.strip().partition("\n")[0], "")
    words = re.sub(
        r"^MPI VERSION|\b(version|library)\b|\(R\)|[:=]", " ", before, flags=re.IGNORECASE
    ).split()
    return " ".join(words) or "MPI", release
