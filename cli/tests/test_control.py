"""The commands that look inside a process, and the socket that they use."""

import gzip
import json
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from conftest import COMMAND, GUEST, MIB, Running, as_root, eventually, nodalloc


def sockets(pid):
    table = Path("/proc/self/net/unix").read_text(errors="replace")
    return {word for word in table.split() if word.startswith(f"@nodalloc/{pid}/")}


def test_reports_come_in_every_format(start, tmp_path):
    subject = start()
    assert f"nodalloc sample start {subject.pid}" in nodalloc("report", subject.pid).stderr
    nodalloc("sample", "start", subject.pid, "--interval", "64 KiB")
    subject.do("leak")
    for name in "a b.txt", "heap.JSON", "heap.html", "heap.pb.gz":
        assert nodalloc("report", subject.pid, "-o", tmp_path / name).stderr == ""
        contents = (tmp_path / name).read_bytes()
        assert b"leak_a_session" in (gzip.decompress(contents) if "gz" in name else contents)
    report = json.loads(nodalloc("report", subject.pid, "--format", "json").stdout)
    assert report["process"] == subject.pid and report["profile"]["interval"] == 64 << 10
    refused = nodalloc("report", subject.pid, "-o", tmp_path / "heap.xml", fails=True)
    assert "--format" in refused.stderr


def test_diff_names_what_grew(start, tmp_path):
    subject, old, new = start("--profile"), tmp_path / "old.json", tmp_path / "new.json"
    nodalloc("report", subject.pid, "-o", old)
    subject.do("leak")
    nodalloc("report", subject.pid, "-o", new)
    text = nodalloc("diff", old, new).stdout
    assert "+32 MiB" in text and "sessions" in text and "leak_a_session" in text
    assert "\x1b" not in text
    nodalloc("diff", old, new, "-o", tmp_path / "diff.html")
    assert "leak_a_session" in (tmp_path / "diff.html").read_text()
    new.write_bytes(new.read_bytes()[:-100])
    assert f"{new}: the report is truncated" in nodalloc("diff", old, new, fails=True).stderr


def test_it_works_at_the_limit_and_can_raise_it(start):
    subject = start("--limit", "32M", "--profile")
    subject.do("fill")
    assert "limit 32 MiB (" in nodalloc("top", subject.pid).stdout
    assert "subject.c" in nodalloc("report", subject.pid, "-f", "html").stdout
    assert nodalloc("trim", subject.pid).stdout.startswith("released")
    assert nodalloc("limit", subject.pid, "1G").stdout == "the limit is 1 GiB\n"
    assert subject.do("leak") == "1"
    assert "--force" in nodalloc("limit", subject.pid, "8M", fails=True).stderr
    nodalloc("limit", subject.pid, "--soft", "8M")
    assert "pressure YES" in nodalloc("top", subject.pid).stdout
    nodalloc("limit", subject.pid, "8M", "--force")
    report = json.loads(nodalloc("report", subject.pid, "-f", "json").stdout)
    assert report["heap"]["total"]["memory"]["limit"] == 8 * MIB


def test_a_process_that_cannot_answer_is_explained(start):
    subject = start("--no-control")
    assert "start it with `nodalloc run`" in nodalloc("top", subject.pid, fails=True).stderr
    subject = start()
    nodalloc("trim", subject.pid)
    subject.process.send_signal(signal.SIGSTOP)
    os.waitpid(subject.pid, os.WUNTRACED)
    assert "is stopped" in nodalloc("top", subject.pid, fails=True).stderr
    subject.process.kill()
    subject.process.wait()
    assert "there is no process" in nodalloc("top", subject.pid, fails=True).stderr


def test_a_child_gets_its_own_socket_and_none_is_left_behind(start):
    subject = start()
    before = eventually(lambda: sockets(subject.pid))
    child = int(subject.do("fork"))
    assert f"({child})" in nodalloc("top", child).stdout
    assert subject.do("exec") == "ready"
    assert f"({subject.pid})" in nodalloc("top", subject.pid).stdout
    assert not sockets(subject.pid) & before
    os.killpg(subject.pid, signal.SIGKILL)
    eventually(lambda: not sockets(subject.pid) and not sockets(child))


def test_the_programs_descriptors_are_its_own(start):
    subject = start()
    nodalloc("trim", subject.pid)
    assert sorted(os.listdir(f"/proc/{subject.pid}/fd")) == ["0", "1", "2"]
    assert subject.do("reuse descriptors") == "202"
    nodalloc("report", subject.pid)
    assert subject.process.communicate(timeout=60) == ("", None)


def test_the_process_ends_with_its_last_thread(start):
    subject = start()
    assert subject.do("end main") == "ending"
    nodalloc("trim", subject.pid)
    assert subject.process.communicate(timeout=60) == ("last words", None)
    assert subject.process.returncode == 0


def test_a_name_that_another_process_holds_is_not_believed(start):
    subject = start("--no-control")
    with socket.socket(socket.AF_UNIX) as mock:
        mock.bind(f"\0nodalloc/{subject.pid}/0")
        mock.listen()
        assert "has no control socket" in nodalloc("trim", subject.pid, fails=True).stderr
        assert mock.accept()[0].recv(100) == b""


@pytest.fixture(scope="session")
def as_user(open_folder):
    """Runs the command as another user."""
    command = shutil.copy(COMMAND, open_folder / "command")

    def as_user(user, *arguments):
        words = [command, *map(str, arguments)]
        return subprocess.run(words, user=user, capture_output=True, text=True, timeout=120)

    return as_user


@as_root
def test_only_the_same_user_and_root_get_in(start, as_user):
    subject = start()
    assert "only the user that it runs as" in as_user(GUEST, "trim", subject.pid).stderr
    assert subject.do("become guest") == "0"
    assert as_user(GUEST, "trim", subject.pid).stdout.startswith("released")
    assert "only the user that it runs as" in as_user(GUEST + 1, "trim", subject.pid).stderr
    nodalloc("trim", subject.pid)


def needs_namespaces(*options):
    works = subprocess.run(["unshare", *options, "true"], capture_output=True).returncode == 0
    return pytest.mark.skipif(not works, reason=f"unshare {' '.join(options)} is not allowed")


@as_root
@needs_namespaces("--user")
def test_a_stranger_to_a_user_namespace_is_not_its_nobody(subject, as_user):
    library = Path(nodalloc("path").stdout.strip(), "libnodalloc.so")
    settings = ["env", f"LD_PRELOAD={library}", "NODALLOC_CONTROL=1"]
    running = Running(["unshare", "--map-user=65534", *settings, subject])
    assert "only the user that it runs as" in as_user(GUEST, "trim", running.pid).stderr
    running.process.communicate()


@needs_namespaces("--pid", "--fork", "--mount-proc", "--net")
@pytest.mark.parametrize("network", [["--net"], []])
def test_containers_whose_programs_have_one_id_are_told_apart(start, network):
    wrapper = ["unshare", "--pid", "--fork", "--mount-proc", *network]
    containers = {size: start("--limit", f"{size}G", wrapper=wrapper).pid for size in (1, 2)}
    for size, outer in containers.items():
        inner = Path(f"/proc/{outer}/task/{outer}/children").read_text().strip()
        assert f"limit {size} GiB" in nodalloc("top", inner).stdout


@needs_namespaces("--user")
def test_unshare_works_without_control():
    nodalloc("run", "--no-control", "--", "unshare", "--user", "true")
