import json
import signal
import sys
import warnings
from dataclasses import dataclass

import pytest
from simulated import draw, write_table

from faircover.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run a command line in this process, in a folder with held.csv and new.csv."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    write_table(tmp_path / "held.csv", *draw(3000))
    write_table(tmp_path / "new.csv", *draw(3000, seed=1))

    def call(line):
        monkeypatch.setattr(sys, "argv", ["faircover", *line.split()])
        with warnings.catch_warnings(action="default"), pytest.raises(SystemExit) as stop:
            main()
        return Outcome(stop.value.code, *capsys.readouterr())

    return call
