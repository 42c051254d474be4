"""nodalloc.h, `import nodalloc`, and CPython's arenas."""

import subprocess
import sys
import sysconfig
import textwrap

import pytest
from conftest import MIB, compile_c, nodalloc


def python(source, *settings, **options):
    source = "import nodalloc\n" + textwrap.dedent(source)
    return nodalloc("run", *settings, "--", sys.executable, "-c", source, **options)


@pytest.mark.parametrize("language", [[], ["-xc++", "-U_GNU_SOURCE"]])
def test_a_program_links_with_the_library(tmp_path, language):
    folder = nodalloc("path").stdout.strip()
    link = [f"-L{folder}", f"-Wl,-rpath,{folder}", "-lnodalloc"]
    program = compile_c("header.c", tmp_path / "linked", *link, language=language)
    assert subprocess.check_output([program], text=True) == "present\n"


def test_a_weak_program_runs_with_and_without_it(tmp_path):
    program = compile_c("header.c", tmp_path / "weak", "-DNODALLOC_WEAK")
    assert subprocess.check_output([program], text=True) == "absent\n"
    assert nodalloc("run", program).stdout == "present\n"


def test_python_has_statistics_reports_sampling_and_scopes(tmp_path):
    source = """
        import copy, ctypes, gzip, json, pathlib, threading
        # Free-threaded builds keep even a large bytearray out of malloc.
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        assert nodalloc.is_preloaded() and not nodalloc.is_sampling()
        nodalloc.start_sampling(1 << 20)
        with nodalloc.scope("load") as load, nodalloc.scope("rows\\0\\udcff"):
            blocks = [libc.malloc(16 << 20)]
        assert 16 << 20 <= load.live_bytes < 19 << 20

        def work():
            with load:
                blocks.append(libc.malloc(16 << 20))
        helper = threading.Thread(target=work)
        helper.start()
        helper.join()
        assert load.live_bytes >= 32 << 20 and copy.deepcopy(load).live_bytes == 0

        stats = nodalloc.stats()
        assert stats.in_use >= 32 << 20 and stats.limit == 1 << 30 and stats.soft_limit is None
        paths = [scope["path"] for scope in json.loads(nodalloc.report("json"))["scopes"]]
        assert r"load/rows\\0\\udcff" in paths, paths
        nodalloc.write_report(pathlib.Path("heap.pb.gz"))
        assert b"inuse_space" in gzip.open("heap.pb.gz").read()

        for block in blocks:
            libc.free(ctypes.c_void_p(block))
        nodalloc.trim()
        assert load.live_bytes < 4 << 20 and load.peak_bytes >= 32 << 20
        assert nodalloc.stats().resident < 24 << 20
        nodalloc.stop_sampling()
        assert not nodalloc.is_sampling()
    """
    python(source, "--limit", "1G", cwd=tmp_path)


@pytest.mark.parametrize(
    "call, cause",
    [
        ("stats(1000)", "no node 1000"),
        ("stats(-1)", "no node -1"),
        ("write_report('heap.xml')", "must be txt"),
        ("start_sampling(-1)", "positive number"),
    ],
)
def test_bad_arguments_name_the_cause(call, cause):
    assert cause in python(f"nodalloc.{call}", fails=True).stderr.splitlines()[-1]


def test_without_the_library_python_says_what_to_do():
    source = "import nodalloc\nwith nodalloc.scope('a'): print('ran')\nnodalloc.stats()"
    result = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    warning, *_, error = result.stderr.splitlines()
    assert result.stdout == "ran\n" and warning.startswith("<string>:2: RuntimeWarning")
    assert "NotPreloadedError" in error and "nodalloc run -- python" in error


@pytest.mark.skipif(bool(sysconfig.get_config_var("Py_GIL_DISABLED")), reason="it has no arenas")
def test_small_objects_come_from_the_heap():
    source = """
        rows = [None] * 400_000
        with nodalloc.scope("rows") as scope:
            for number in range(len(rows)):
                rows[number] = bytes(200)
        held = scope.live_bytes
        del rows
        print(held, scope.live_bytes)
    """
    held, left = map(int, python(source).stdout.split())
    assert 80 * MIB < held < 110 * MIB and left < 8 * MIB
    assert int(python(source, "--python-arenas=off").stdout.split()[0]) < 8 * MIB


def test_an_arena_from_before_goes_back_where_it_came_from(tmp_path):
    nodalloc("run", compile_c("early_arenas.c", tmp_path / "early", "-rdynamic"))
