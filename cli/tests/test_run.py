"""`nodalloc run`, and where it puts the library."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import GUEST, as_root, compile_c, nodalloc


def variable(name, *options, **env):
    return nodalloc("run", *options, "--", "printenv", name, env=env).stdout.strip()


def test_the_status_and_signals_are_the_programs():
    assert nodalloc("run", "sh", "-c", "exit 7", fails=True).returncode == 7
    killed = nodalloc("run", "--", "sh", "-c", "kill -PIPE $$", fails=True)
    assert killed.returncode == -signal.SIGPIPE


def test_a_program_that_cannot_start_gives_a_shells_status(tmp_path):
    missing = nodalloc("run", "--", tmp_path / "missing", fails=True)
    assert missing.returncode == 127 and "missing: No such file" in missing.stderr
    assert nodalloc("run", "--", tmp_path, fails=True).returncode == 126


def test_options_are_the_settings():
    assert variable("NODALLOC_LIMIT", "--limit", "1.5 GiB", NODALLOC_LIMIT="1G") == "1.5 GiB"
    assert variable("NODALLOC_PROFILE", "--profile") == "on"
    assert variable("NODALLOC_CONTROL") == "1"
    assert variable("NODALLOC_CONTROL", NODALLOC_CONTROL="off") == "off"
    assert "expected local" in nodalloc("run", "--numa", "far", "true", fails=True).stderr
    assert "<VALUE>" not in nodalloc("run", "--help").stdout, "a setting has no help"


def test_without_control_there_is_one_thread(start):
    assert len(os.listdir(f"/proc/{start('--no-control').pid}/task")) == 1


def test_a_static_program_is_named_and_still_runs(tmp_path):
    program = compile_c("header.c", tmp_path / "static", "-static", "-DNODALLOC_WEAK")
    script = tmp_path / "script"
    script.write_text(f"#! {program} -x\n")
    script.chmod(0o755)
    for name in program, script:
        result = nodalloc("run", name)
        assert result.stdout == "absent\n" and f"{program} is statically linked" in result.stderr


def test_what_is_preloaded_stays_unless_it_is_an_allocator(tmp_path):
    ours = variable("LD_PRELOAD")
    assert variable("LD_PRELOAD", LD_PRELOAD=f"libm.so.6 {ours}") == f"{ours}:libm.so.6"
    other = tmp_path / "libothermalloc.so"
    subprocess.run(["cc", "-shared", "-xc", "/dev/null", "-o", other], check=True)
    assert variable("LD_PRELOAD", LD_PRELOAD=str(other)) == ours


def unpacked(tmp_path, cache):
    """The library that is used when `cache` is the first choice."""
    folders = {"XDG_CACHE_HOME": cache, "HOME": tmp_path}
    script = "grep -m1 -o '/.*libnodalloc.so' /proc/self/maps"
    env = {name: str(folder) for name, folder in folders.items()}
    library = Path(nodalloc("run", "--", "sh", "-c", script, env=env).stdout.strip())
    # Root's second choice is outside the test's folder.
    if not library.is_relative_to(tmp_path):
        shutil.rmtree(library.parent)
    return library


@pytest.mark.parametrize("name, mode", [("a b", 0o755), ("a:b", 0o755), ("open", 0o777)])
def test_an_unusable_or_unsafe_cache_is_passed_over(tmp_path, name, mode):
    cache = tmp_path / name
    cache.mkdir()
    cache.chmod(mode)
    assert not unpacked(tmp_path, cache).is_relative_to(cache)
    assert not any(cache.iterdir())


@as_root
def test_another_users_folder_is_passed_over(tmp_path):
    (tmp_path / "cache/nodalloc").mkdir(parents=True)
    os.chown(tmp_path / "cache/nodalloc", GUEST, GUEST)
    assert not unpacked(tmp_path, tmp_path / "cache").is_relative_to(tmp_path / "cache")


def test_a_folder_that_the_user_names_need_only_be_loadable(tmp_path):
    tmp_path.chmod(0o777)
    assert variable("LD_PRELOAD", "--unpack-in", tmp_path).startswith(f"{tmp_path}/")
    assert "a space" in nodalloc("path", "--unpack-in", tmp_path / "a b", fails=True).stderr


def test_a_damaged_library_is_replaced(tmp_path):
    library = unpacked(tmp_path, tmp_path / "new/cache")
    assert library.is_relative_to(tmp_path / "new/cache")
    whole = library.read_bytes()
    library.write_bytes(whole[:1000])
    assert unpacked(tmp_path, tmp_path / "new/cache").read_bytes() == whole
