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

# Each word of this file fails one call, such as "create" or "status". "create!" acts first.
faults = pathlib.Path("faults")
waiting = faults.read_text().split() if faults.exists() else []
names = {action, *(word.split()[2] for word in words if word.startswith("--command="))}
if fault := next((word for word in waiting if word.rstrip("!") in names), None):
    waiting.remove(fault)
    faults.write_text(" ".join(waiting))
    if not fault.endswith("!"):
        sys.exit(1)

if action == "list":
    # The file holds the states to come, of which the last stays.
    now, *later = state.read_text().split() if state.exists() else [None]
    if later:
        state.write_text(" ".join(later))
    if now == "GONE":
        now = None
    if now == "OUTAGE":
        sys.exit(1)
    other = {"name": "queuedResources/other-v2", "state": {"state": "FAILED"}}
    ours = {"name": "queuedResources/v2", "state": {"state": now}}
    print(json.dumps([other, ours] if now else [other]))
elif action == "create":
    assert not state.exists()
    # Each line of this file holds the states of one request.
    fates = pathlib.Path("fates")
    fate, *later = fates.read_text().splitlines() if fates.exists() else [None]
    if later:
        fates.write_text("\n".join(later))
    state.write_text(fate or "WAITING_FOR_RESOURCES OUTAGE PROVISIONING ACTIVE")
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
    sys.exit(max(worker.wait() for worker in workers) or bool(fault))
sys.exit(bool(fault))
