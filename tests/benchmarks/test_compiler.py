import ctypes
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from benchmarks.preload.compiler import shared_library
from benchmarks.preload.loader import preloading
from topology.errors import TunerError


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "it's a cache"))
    path = tmp_path / "answer.c"
    path.write_text("#ifndef N\n#define N 1\n#endif\nint answer(void) { return N; }\n")
    return path


def answer(*arguments, **options):
    return ctypes.CDLL(shared_library(*arguments, **options)).answer()


def test_it_compiles_once(source):
    first = shared_library([source]).stat()
    assert shared_library([source]).stat().st_ino == first.st_ino


def test_other_flags_compiler_or_header_compile_again(source, monkeypatch):
    assert answer([source]) == 1
    assert answer([source], flags=["-DN=2"]) == 2
    monkeypatch.setenv("CC", "cc -DN=3")
    assert answer([source]) == 3
    header = source.with_suffix(".h")
    source.write_text('#include "answer.h"\nint answer(void) { return M; }\n')
    for value in (4, 5):
        header.write_text(f"#define M {value}\n")
        assert answer([source, header]) == value


def test_concurrent_first_uses_leave_one_whole_library(source):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answer, [[source]] * 4)) == [1] * 4
    library = shared_library([source])
    assert list(library.parent.iterdir()) == [library]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("CC", "no-such-cc", "'no-such-cc' was not found; install a C compiler"),
        ("CC", "cc 'open", "cannot read the compiler command"),
        ("CC", "cc -DN=+", "(?s)could not compile answer.c.*error"),
        ("XDG_CACHE_HOME", os.devnull, "set XDG_CACHE_HOME"),
    ],
)
def test_a_bad_environment_is_explained(source, monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(TunerError, match=message):
        shared_library([source])


def test_preloading_survives_spaces_and_keeps_what_is_inherited(source, monkeypatch):
    library = shared_library([source])
    monkeypatch.setenv("LD_PRELOAD", "libm.so.6")
    environment = os.environ | preloading(library)
    mapped = subprocess.check_output(["cat", "/proc/self/maps"], env=environment, text=True)
    assert str(library) in mapped
    assert "libm.so.6" in mapped


def test_a_colon_cannot_be_preloaded():
    with pytest.raises(TunerError, match="without a colon"):
        preloading(Path("/a:b/library.so"))
