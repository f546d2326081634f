"""Compares stillme's SVM and MLP with scikit-learn's, on the same features and splits.

    stillme eval paper DATA --model svm --model mlp --export splits.jsonl
    python3 tests/peers/accuracy.py splits.jsonl

Exits with 1 if stillme's mean F1 or AUC is more than 0.02 below scikit-learn's.
"""

import argparse
import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import f1_score, roc_auc_score  # type: ignore[import-untyped]
from sklearn.neural_network import MLPClassifier  # type: ignore[import-untyped]
from sklearn.svm import SVC  # type: ignore[import-untyped]

MARGIN = 0.02


def peer_scores(split: dict[str, Any]) -> Any:
    """Fits Table 3's model on the whole training part. Positive means the owner."""
    training, test = split["training"], split["test"]["rows"]
    if split["model"] == "svm":
        svm = SVC(C=10, gamma=10).fit(training["rows"], training["own"])
        return svm.decision_function(test)
    mlp = MLPClassifier(20, activation="tanh", max_iter=2000, random_state=0)
    return mlp.fit(training["rows"], training["own"]).predict_proba(test)[:, 1] - 0.5


def measure(own: list[bool], scores: Any) -> list[float]:
    return [f1_score(own, np.array(scores) > 0), roc_auc_score(own, scores)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("splits", type=Path, help="from `stillme eval paper --export`")
    results = defaultdict(list)
    with parser.parse_args().splits.open() as lines:
        for split in map(json.loads, lines):
            both = split["log_odds"], peer_scores(split)
            own = split["test"]["own"]
            results[split["model"]].append([measure(own, scores) for scores in both])
    if not results:
        parser.error("the file holds no split of an svm or an mlp")

    print("| Model | F1 | scikit-learn's F1 | AUC | scikit-learn's AUC |")
    print("|---|---|---|---|---|")
    missed = False
    for model, splits in results.items():
        ours, theirs = np.mean(splits, axis=0)
        cells = (f"{a:.3f} | {b:.3f}" for a, b in zip(ours, theirs))
        print(f"| {model} | {' | '.join(cells)} |")
        missed |= bool((ours < theirs - MARGIN).any())
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
