"""A stillme client generated from the .proto files, and a command that streams a recording.

python tests/python/stillme_client.py 127.0.0.1:50051 data/admin.key USER BALABIT_FILE
"""

import argparse
import csv
import importlib
import itertools
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import grpc  # type: ignore[import-untyped, unused-ignore]

PROTO_ROOT = Path(__file__).resolve().parents[2] / "proto"
MAX_MESSAGE_EVENTS = 10_000
BATCH_EVENTS = 30
TIMEOUT_SECONDS = 300
BALABIT_UNKNOWN = 65535
BALABIT_ACTIONS = {
    "Move": "MOVE",
    "Drag": "DRAG",
    "Pressed": "PRESS",
    "Released": "RELEASE",
    "Up": "SCROLL_UP",
    "Down": "SCROLL_DOWN",
}

# Messages are generated when the script runs, so a type checker cannot know them.
Message = Any


@dataclass(frozen=True)
class PointerEvent:
    time_ms: int
    action: str
    position: tuple[int, int] | None


def read_balabit(path: Path, limit: int | None = None) -> list[PointerEvent]:
    """Reads the first `limit` rows of a Balabit session."""
    events = []
    with path.open(newline="") as file:
        for row in itertools.islice(csv.DictReader(file), limit):
            action = BALABIT_ACTIONS[row["state"]]
            if action in ("PRESS", "RELEASE") and row["button"] != "Left":
                action += "_OTHER"
            position = (int(row["x"]), int(row["y"]))
            known = row["button"] != "Scroll" and BALABIT_UNKNOWN not in position
            time_ms = round(float(row["client timestamp"]) * 1000)
            events.append(PointerEvent(time_ms, action, position if known else None))
    return events


def generate() -> dict[str, ModuleType]:
    """Runs protoc on the API and imports the result: `session_pb2`, `session_pb2_grpc`, ..."""
    protos = sorted(PROTO_ROOT.glob("stillme/v1/*.proto"))
    with tempfile.TemporaryDirectory() as out:
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTO_ROOT}"]
        outputs = [f"--python_out={out}", f"--grpc_python_out={out}"]
        subprocess.run([*protoc, *outputs, *protos], check=True)
        names = [path.stem for path in Path(out).glob("stillme/v1/*.py")]
        sys.path.insert(0, out)
        modules = {
            name: importlib.import_module(f"stillme.v1.{name}") for name in names
        }
        sys.path.remove(out)
    return modules


class Client:
    """Talks to a server on this machine, without TLS."""

    def __init__(self, address: str, api_key: str) -> None:
        self.api = generate()
        # Local credentials refuse any address but loopback, so the key cannot leave the machine.
        channel = grpc.secure_channel(
            address,
            grpc.local_channel_credentials(),
            options=[("grpc.enable_http_proxy", 0)],
        )
        self.sessions = self.api["session_pb2_grpc"].SessionServiceStub(channel)
        self.profiles = self.api["profile_pb2_grpc"].ProfileServiceStub(channel)
        self.options = {
            "metadata": [("authorization", f"Bearer {api_key.strip()}")],
            "timeout": TIMEOUT_SECONDS,
        }

    def enroll(
        self, recordings: Mapping[str, Sequence[Sequence[PointerEvent]]]
    ) -> list[Message]:
        """Enrols each user from their recordings, and returns their statuses."""
        request = self.api["profile_pb2"].EnrollRequest
        pieces = [
            request(user_id=user, recording=number, events=events)
            for user, own in recordings.items()
            for number, recording in enumerate(own)
            for events in self._encode(recording, MAX_MESSAGE_EVENTS)
        ]
        pieces.append(request(commit=True))
        updates = self.profiles.Enroll(iter(pieces), **self.options)
        return [update.status for update in updates if update.HasField("status")]

    def open(self, user: str) -> str:
        """Opens a session and returns its id."""
        request = self.api["session_pb2"].OpenSessionRequest(user_id=user)
        return str(self.sessions.OpenSession(request, **self.options).session_id)

    def stream(self, session: str, events: Sequence[PointerEvent]) -> Iterator[Message]:
        """Sends a session's events, and yields the decision after each batch."""
        api = self.api["session_pb2"]
        batches = (
            api.EventBatch(session_id=session, sequence=sequence, events=part)
            for sequence, part in enumerate(self._encode(events, BATCH_EVENTS), 1)
        )
        requests = (api.StreamEventsRequest(batch=batch) for batch in batches)
        for answer in self.sessions.StreamEvents(requests, **self.options):
            if answer.HasField("error"):
                raise RuntimeError(f"batch {answer.sequence}: {answer.error.message}")
            yield answer.result.decision

    def report(self, session: str, challenge: str, outcome: str) -> Message:
        """Reports a challenge as PASSED, FAILED or CANCELLED, and returns the decision."""
        request = self.api["session_pb2"].ReportChallengeRequest(
            session_id=session,
            challenge_id=challenge,
            outcome=f"CHALLENGE_OUTCOME_{outcome}",
        )
        return self.sessions.ReportChallenge(request, **self.options).decision

    def directive(self, decision: Message) -> str:
        """ALLOW, CHALLENGE or TERMINATE."""
        name: str = self.api["decision_pb2"].Directive.Name(decision.directive)
        return name.removeprefix("DIRECTIVE_")

    def _encode(self, events: Sequence[PointerEvent], size: int) -> Iterator[Message]:
        """Each message's deltas start from zero."""
        api = self.api["events_pb2"]
        for start in range(0, len(events), size):
            columns = api.PointerEvents()
            time_ms, x, y = 0, 0, 0
            for index, event in enumerate(events[start : start + size]):
                if event.position is None:
                    columns.unknown_positions.append(index)
                next_x, next_y = event.position or (x, y)
                action = api.PointerAction.Value(f"POINTER_ACTION_{event.action}")
                columns.actions.append(action)
                columns.time_deltas_ms.append(event.time_ms - time_ms)
                columns.x_deltas.append(next_x - x)
                columns.y_deltas.append(next_y - y)
                time_ms, x, y = event.time_ms, next_x, next_y
            yield api.Events(pointer=columns)


def main() -> None:
    parser = argparse.ArgumentParser(description="Streams a recording as one session.")
    parser.add_argument("address", help="such as 127.0.0.1:50051")
    parser.add_argument("api_key_file", type=Path)
    parser.add_argument("user")
    parser.add_argument("recording", type=Path, help="in the Balabit layout")
    arguments = parser.parse_args()

    client = Client(arguments.address, arguments.api_key_file.read_text())
    events = read_balabit(arguments.recording)
    for decision in client.stream(client.open(arguments.user), events):
        score = f"{decision.score:.3f}" if decision.HasField("score") else "-"
        print(client.directive(decision), score, *decision.reasons)
        if client.directive(decision) != "ALLOW":
            break


if __name__ == "__main__":
    main()
