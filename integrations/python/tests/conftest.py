import subprocess
import sys
import textwrap

import pytest
from hypothesis import settings

import nopedb

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "db"


@pytest.fixture
def db(path):
    with nopedb.open(path, durability="logged") as db:
        yield db


@pytest.fixture
def run(path):
    """Runs a program in a new interpreter, with `nopedb` and `path` defined, and returns what it printed."""

    def run(program, status=0):
        source = f"import nopedb\npath = {str(path)!r}\n{textwrap.dedent(program)}"
        command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", source]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
        assert (done.returncode, done.stderr) == (status, "")
        return done.stdout

    return run
