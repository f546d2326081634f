"""Times stillme's scoring beside ONNX Runtime's and scikit-learn's.

Both sides get the same weights and inputs, and must give the same scores. They take turns on one
thread, each is timed by its thread's CPU clock, and the best round counts, so that the ratios hold
on a busy machine. Exits with 1 if a ratio misses its floor.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import models
import numpy as np
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

ROUNDS = 30
PEER = "cargo run --quiet --release --package stillme-models --example peer"

# The model, the peer's name, the peer's batch, and the least ratio of its time to stillme's.
RACES = [
    (models.cnn_lstm, "ONNX Runtime", 1, 2.0),
    (models.cnn_lstm, "ONNX Runtime", 64, 1.0),
    (models.svm, "scikit-learn", 500, 10.0),
    (models.mlp, "scikit-learn", 10_000, 2.0),
]


def race(pair: models.Pair, batch: int) -> tuple[float, float]:
    """The microseconds for a chunk in stillme, and in the peer."""
    batches = np.split(pair.inputs, len(pair.inputs) // batch)
    rows = pair.inputs.reshape(-1, models.FEATURES).tolist()
    with subprocess.Popen(
        PEER.split(),
        cwd=Path(__file__).parent,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as stillme:

        def ask(line: str) -> str:
            assert stillme.stdin and stillme.stdout
            print(line, file=stillme.stdin, flush=True)
            return stillme.stdout.readline()

        scores = json.loads(ask(json.dumps({"model": pair.stillme, "inputs": rows})))
        expected = np.concatenate([pair.peer(part) for part in batches])
        np.testing.assert_allclose(pair.link(np.array(scores)), expected, atol=1e-3)

        ours, theirs = [], []
        for _ in range(ROUNDS):
            ours.append(float(ask("time")))
            start = time.thread_time()
            for part in batches:
                pair.peer(part)
            theirs.append(time.thread_time() - start)
    scale = 1e6 / len(pair.inputs)
    return min(ours) * scale, min(theirs) * scale


def main() -> int:
    print("| Model | Peer | Peer's batch | stillme, µs | Peer, µs | Ratio | Floor |")
    print("|---|---|---|---|---|---|---|")
    missed = False
    for build, peer, batch, floor in RACES:
        with threadpool_limits(1):
            ours, theirs = race(build(np.random.default_rng(0)), batch)
        print(
            f"| {build.__name__} | {peer} | {batch} | {ours:.3g} | {theirs:.3g} "
            f"| {theirs / ours:.1f} | {floor:g} |"
        )
        missed |= theirs / ours < floor
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
