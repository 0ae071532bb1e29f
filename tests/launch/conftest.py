import json
import os
import pathlib
import subprocess
import sys

import pytest

LAUNCH = pathlib.Path(__file__).parents[2] / "launch"
RECORDER = """
import json, os, sys
with open(os.environ["CALLS"], "a") as file:
    file.write(json.dumps([os.path.basename(sys.argv[0]), *sys.argv[1:]]) + "\\n")
"""


class Shell:
    """Runs launchers in a folder of their own, where the vendors' tools are all fakes."""

    awkward = (
        "--gin.MODEL_DIR='gs://a b/c'",
        '--gin.TASK_FEATURE_LENGTHS={"inputs": 512,  "targets": 100}',
        "$HOME $(id) `id` $$ %j * ; \\n é",
        "two\nlines\nEND",
        "--",
        "--dry-run",
        "",
    )

    def __init__(self, folder):
        self.folder = folder
        self.bin = folder / "bin"
        self.bin.mkdir()
        self.env = {
            "PATH": f"{self.bin}{os.pathsep}{os.defpath}",
            "HOME": str(folder),
            "CALLS": str(folder / "calls"),
        }
        for tool in ("gcloud", "kubectl", "sbatch", "srun", "scontrol"):
            self.fake(tool)

    def fake(self, name, code=""):
        """Puts a program on PATH that records its arguments, and then runs some Python."""
        (self.bin / name).write_text(f"#!{sys.executable} -S\n{RECORDER}{code}")
        (self.bin / name).chmod(0o755)

    def calls(self, name=None):
        file = self.folder / "calls"
        calls = map(json.loads, file.read_text().splitlines() if file.exists() else [])
        return [call for call in calls if name in (None, call[0])]

    def start(self, line, *words):
        """`-S` hides all but the standard library."""
        launcher, *flags = line.split()
        return self._start([sys.executable, "-S", LAUNCH / launcher, *flags, *map(str, words)])

    def launch(self, line, *words, expect=0):
        return self.finish(self.start(line, *words), expect)

    def bash(self, script, expect=0):
        return self.finish(self.start_bash(script), expect)

    def start_bash(self, script):
        return self._start(["bash", "-c", script])

    def finish(self, process, expect):
        try:
            out, err = process.communicate(timeout=300)
        finally:
            process.kill()
        assert process.returncode == expect, err
        return subprocess.CompletedProcess(process.args, expect, out, err)

    def _start(self, command):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=self.folder, env=self.env, text=True, **pipes)


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)
