"""A queued resource whose two workers are home folders under ./workers, with a real shell."""

import json
import os
import pathlib
import shutil
import subprocess
import sys

state = pathlib.Path("state")
homes = [pathlib.Path("workers", name).absolute() for name in "ab"]
action, *words = sys.argv[4:]

if action == "list":
    # The file holds the states to come, of which the last stays.
    now, *later = state.read_text().split() if state.exists() else [None]
    if later:
        state.write_text(" ".join(later))
    if now == "OUTAGE":
        sys.exit(1)
    other = {"name": "queuedResources/other-v2", "state": {"state": "FAILED"}}
    ours = {"name": "queuedResources/v2", "state": {"state": now}}
    print(json.dumps([other, ours] if now else [other]))
elif action == "create":
    assert not state.exists()
    state.write_text(os.environ.get("STATES", "WAITING_FOR_RESOURCES OUTAGE PROVISIONING ACTIVE"))
    for home in homes:
        # Spares the workers an installation.
        (home / "uqa-tools/bin").mkdir(parents=True)
        (home / "uqa-tools/bin/uv").symlink_to(shutil.which("uv"))
        (home / "uqa-venv/bin").mkdir(parents=True)
        (home / "uqa-venv/bin/activate").touch()
elif action == "delete":
    state.unlink()
    shutil.rmtree("workers")
elif state.read_text() != "ACTIVE":
    sys.exit(255)
elif action == "scp":
    for home in homes:
        for file in words[:2]:
            # A copy under way must not be what another launcher's worker reads.
            pathlib.Path(shutil.copy(file, home / "copying")).replace(home / os.path.basename(file))
else:
    [command] = [word.removeprefix("--command=") for word in words if word.startswith("--command=")]
    workers = [
        subprocess.Popen(["bash", "-c", command], cwd=home, env=os.environ | {"HOME": str(home)})
        for home in homes
    ]
    sys.exit(max(worker.wait() for worker in workers))
