"""Running the ``headrace`` command: in this process, as a process, and on a terminal."""

import json
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress
from io import StringIO
from pathlib import Path
from typing import NamedTuple

from headrace._cli import main

COMMAND = [sys.executable, "-m", "headrace"]


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def lines(self):
        assert (self.status, self.err) == (0, "")
        return self.out.splitlines()

    @property
    def objects(self):
        return [json.loads(line, parse_constant=_refuse) for line in self.lines]

    @property
    def error(self):
        assert self.status == 2
        (line,) = self.err.splitlines()
        return line

    def column(self, key):
        return [each[key] for each in self.objects]


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


def headrace(*arguments):
    with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as err:
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as exit:
            status = exit.code
    return Result(status, out.getvalue(), err.getvalue())


def as_process(*arguments, **options):
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, **options)
    return Result(done.returncode, done.stdout, done.stderr)


def on_terminal(*arguments, stream):
    """Return the bytes that reach a terminal which is ``stream``, and those of the other stream."""
    import pty
    import termios

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream: theirs}
    with subprocess.Popen([*COMMAND, *arguments], **streams) as process, open(ours, "rb", 0) as terminal:
        os.close(theirs)
        seen = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while data := terminal.read(4096):
                seen += data
        return seen, (process.stdout or process.stderr).read()


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
