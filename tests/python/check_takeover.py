"""Checks through the generated client that an impostor is challenged and the owner is not.

python tests/python/check_takeover.py target/release/stillme BALABIT_FOLDER
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stillme_client import BATCH_EVENTS, Client, read_balabit

ENROLMENT_EVENTS_PER_FILE = 10_000
SESSION_EVENTS = 1_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the stillme binary")
    parser.add_argument("balabit", type=Path, help="the folder with training_files")
    arguments = parser.parse_args()
    require(arguments.binary.is_file(), f"there is no binary at {arguments.binary}")
    folders = sorted((arguments.balabit / "training_files").glob("user*"))
    require(len(folders) > 2, f"{arguments.balabit} has no training_files/user*")

    with serving(arguments.binary.resolve()) as client:
        check(client, {folder.name: sorted(folder.iterdir()) for folder in folders})


def check(client: Client, files: dict[str, list[Path]]) -> None:
    """The first user is the owner, and the last is an impostor whom the server has never seen.

    Nobody's last file is enrolled.
    """
    *users, impostor = files
    owner = users[0]
    statuses = client.enroll(
        {
            user: [
                read_balabit(path, ENROLMENT_EVENTS_PER_FILE)
                for path in files[user][:-1]
            ]
            for user in users
        }
    )
    ready = [
        status.user_id for status in statuses if any(it.ready for it in status.sources)
    ]
    require(sorted(ready) == users, f"not everybody was enrolled: {statuses}")

    events = read_balabit(files[owner][-1], SESSION_EVENTS)
    decisions = list(client.stream(client.open(owner), events))
    last = decisions[-1]
    directives = {client.directive(decision) for decision in decisions}
    require(directives == {"ALLOW"}, f"the owner was challenged: {last}")
    require(last.HasField("score"), f"the owner was never scored: {last}")
    print(
        f"{owner} as {owner}: allowed for {len(events)} events, score {last.score:.3f}"
    )

    session = client.open(owner)
    events = read_balabit(files[impostor][-1], SESSION_EVENTS)
    decisions = list(client.stream(session, events))
    order = [client.directive(decision) for decision in decisions]
    require("CHALLENGE" in order, f"the impostor was not challenged: {decisions[-1]}")
    batch = order.index("CHALLENGE")
    first = decisions[batch]
    require("pointer_mismatch" in first.reasons, f"not for the pointer: {first}")
    sent = (batch + 1) * BATCH_EVENTS
    print(
        f"{impostor} as {owner}: challenged after {sent} events, score {first.score:.3f}"
    )

    final = client.report(session, first.challenge.id, "FAILED")
    require(client.directive(final) == "TERMINATE", f"after a failure: {final}")


@contextmanager
def serving(binary: Path) -> Iterator[Client]:
    with tempfile.TemporaryDirectory() as data:
        options = ["--data-dir", data, "--listen", "127.0.0.1:0"]
        with subprocess.Popen(
            [str(binary), "serve", *options], stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                line = server.stdout.readline() if server.stdout else ""
                _, found, address = line.strip().partition("listening on http://")
                require(bool(found), "the server did not start")
                yield Client(address, Path(data, "admin.key").read_text())
            finally:
                server.kill()


def require(condition: bool, problem: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {problem}")


if __name__ == "__main__":
    main()
