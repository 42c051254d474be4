"""Tests of the installed package. scripts/test-cli runs them in a fresh virtual environment."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

HERE = Path(__file__).parent
COMMAND = str(Path(sys.executable).with_name("nodalloc"))
MIB = 1 << 20
# An id that no account has, for a second user.
GUEST = 54321

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="it takes root to be another user")


def nodalloc(*arguments, env=None, fails=False, **options):
    """Runs the command to its end."""
    result = subprocess.run(
        [COMMAND, *map(str, arguments)],
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    )
    assert (result.returncode != 0) == fails, result
    return result


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (outcome := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return outcome


def compile_c(source, output, *flags, language=()):
    include = f"-I{nodalloc('path').stdout.strip()}"
    warnings = ["-Wall", "-Wextra", "-Werror"]
    options = ["-g", "-fno-builtin", "-pthread", *warnings, include]
    subprocess.run(["cc", *options, *language, HERE / source, "-o", output, *flags], check=True)
    return output


@pytest.fixture(scope="session", autouse=True)
def open_folder():
    """Holds the unpacked library and the test programs, where a second user can read them."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        os.environ["XDG_CACHE_HOME"] = folder
        yield Path(folder)


@pytest.fixture(scope="session")
def subject(open_folder):
    return compile_c("subject.c", open_folder / "subject")


class Running:
    """A program that does what each line of its input says, and answers with a line."""

    def __init__(self, words, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(words, text=True, process_group=0, **pipes, **options)
        self.pid = self.process.pid
        assert self.process.stdout.readline() == "ready\n"

    def do(self, line):
        print(line, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()


@pytest.fixture
def start(subject):
    """Starts subject.c under `nodalloc run`, behind `wrapper` if there is one."""
    started = []

    def start(*settings, wrapper=(), **options):
        started.append(Running([*wrapper, COMMAND, "run", *settings, "--", subject], **options))
        return started[-1]

    yield start
    for running in started:
        if running.process.returncode is None:
            os.killpg(running.pid, signal.SIGKILL)
        running.process.communicate()
