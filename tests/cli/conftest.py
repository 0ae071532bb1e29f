import sys

import pytest

from unifiedqa_v2.cli import main


@pytest.fixture
def mistake(monkeypatch, capsys, tmp_path):
    """Runs a command that must exit 2, and gives its one line."""

    def run(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["uqa", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main.main()
        [line] = capsys.readouterr().err.splitlines()
        assert exit.value.code == 2
        return line

    return run
