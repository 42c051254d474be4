"""`nodalloc top`, in tmux and without a terminal."""

import os
import pty
import re
import subprocess

import pytest
from conftest import COMMAND, eventually, nodalloc


class Terminal:
    def __init__(self, socket):
        self.socket = socket

    def tmux(self, *words):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self.socket, *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def shows(self, pattern):
        return eventually(lambda: re.search(pattern, self.tmux("capture-pane", "-p"))).string


@pytest.fixture
def top(tmp_path):
    terminal = Terminal(tmp_path / "tmux")

    def top(pid):
        script = f"'{COMMAND}' top {pid}; echo status $?; stty -a | grep -o '.icanon'; read _"
        terminal.tmux("new-session", "-d", "-x", "100", "-y", "30", "sh", "-c", script)
        return terminal

    yield top
    terminal.tmux("kill-server")


def test_without_a_terminal_it_prints_once(start):
    subject = start("--profile", "--profile-interval", "64K")
    subject.do("keep leaking")
    text = nodalloc("top", subject.pid).stdout
    assert re.search(r"FASTEST-GROWING SCOPES\n.*\+.*sessions\\u\{1b\}", text), text
    assert re.search(r"FASTEST-GROWING CODE\n.*\+.*leak_a_session.*subject.c:\d+", text), text


def test_it_is_live_follows_keys_and_restores_the_terminal(start, top):
    subject = start()
    terminal = top(subject.pid)
    terminal.shows("sampling off")
    terminal.tmux("send-keys", "s")
    terminal.shows("sampling every 2 MiB")
    subject.do("leak")
    terminal.shows(r"32 MiB .* leak_a_session")
    terminal.tmux("resize-window", "-x", "40", "-y", "8")
    terminal.shows(r"…(.*\n)+q quit")
    terminal.tmux("send-keys", "q")
    assert "NODE" not in terminal.shows("status 0\n icanon")


def test_it_follows_an_exec_and_ends_with_the_process(start, top):
    subject = start()
    terminal = top(subject.pid)
    terminal.shows("NODE")
    subject.do("exec")
    subject.do("leak")
    terminal.shows("32 MiB .* sessions")
    subject.process.kill()
    terminal.shows(f"process {subject.pid} has ended\nstatus 0\n icanon")


def test_it_ends_with_the_terminal(start):
    ours, theirs = pty.openpty()
    words = [COMMAND, "top", str(start().pid)]
    top = subprocess.Popen(words, stdin=theirs, stdout=theirs, env={"TERM": "xterm"})
    try:
        assert os.read(ours, 1) == b"\x1b"
        os.close(ours)
        top.wait(timeout=60)
    finally:
        top.kill()
        os.close(theirs)
