"""The paper's three models in the peers' libraries, each with the same weights for stillme."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper
from sklearn.exceptions import ConvergenceWarning  # type: ignore[import-untyped]
from sklearn.neural_network import MLPClassifier  # type: ignore[import-untyped]
from sklearn.svm import SVC  # type: ignore[import-untyped]

Array = NDArray[np.float32]

FEATURES, TIMESTEPS, FILTERS, KERNEL, POOL, UNITS, NEURONS = 31, 100, 64, 3, 2, 32, 50


@dataclass
class Pair:
    """One model on both sides."""

    inputs: Array
    peer: Callable[[Array], Array]
    # Turns stillme's raw scores into what the peer returns.
    link: Callable[[Array], Array]
    # As server/models/examples/peer.rs reads it.
    stillme: dict[str, Any]


def svm(rng: np.random.Generator) -> Pair:
    fitted = SVC(C=10, gamma=10).fit(*overlapping_classes(rng, 4000))
    model = {
        "support": list(
            zip(fitted.support_vectors_.tolist(), fitted.dual_coef_[0].tolist())
        ),
        "gamma": 10,
        "intercept": fitted.intercept_[0],
    }
    inputs = overlapping_classes(rng, 500)[0]
    return Pair(inputs, fitted.decision_function, np.positive, {"svm": model})


def mlp(rng: np.random.Generator) -> Pair:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fitted = MLPClassifier(20, activation="tanh", max_iter=20, random_state=0)
        fitted.fit(*overlapping_classes(rng, 4000))
    model = perceptron(fitted.coefs_, fitted.intercepts_, "tanh")
    return Pair(
        overlapping_classes(rng, 10_000)[0],
        lambda rows: fitted.predict_proba(rows)[:, 1],
        lambda scores: np.reciprocal(1 + np.exp(-scores)),
        {"mlp": model},
    )


def cnn_lstm(rng: np.random.Generator) -> Pair:
    """With random weights, which take as long as fitted ones."""
    graph = Graph(rng)
    graph.add("Transpose", perm=[0, 2, 1])
    convolutions = [graph.convolution(inputs) for inputs in (FEATURES, FILTERS)]
    graph.add("Transpose", perm=[2, 0, 1])
    lstms = [graph.lstm(FILTERS, last=False), graph.lstm(UNITS, last=True)]
    model = {
        "timesteps": TIMESTEPS,
        "convolutions": convolutions,
        "pool": POOL,
        "lstms": lstms,
        "head": graph.head(),
    }
    session = graph.session()
    return Pair(
        rng.standard_normal((256, TIMESTEPS, FEATURES), np.float32),
        lambda chunks: session.run(None, {"v0": chunks})[0][:, 0],
        np.positive,
        {"cnn_lstm": model},
    )


def overlapping_classes(
    rng: np.random.Generator, rows: int
) -> tuple[Array, NDArray[np.bool_]]:
    """They overlap so much that the SVM keeps about as many vectors as on Balabit."""
    labels = np.arange(rows) % 2 == 0
    points = rng.normal(0.5, 0.05, (rows, FEATURES)) + 0.011 * labels[:, None]
    return points.astype(np.float32), labels


def dense(weights: Array, bias: Array) -> dict[str, Any]:
    return {"weights": weights.ravel().tolist(), "bias": bias.tolist()}


def perceptron(
    weights: list[Array], biases: list[Array], activation: str
) -> dict[str, Any]:
    return {
        "hidden": [dense(weights[0], biases[0])],
        "activation": activation,
        "weights": weights[1].ravel().tolist(),
        "bias": biases[1].item(),
    }


class Graph:
    """A chain of ONNX operators. Adding a layer returns it in stillme's form."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(
        self, op: str, *constants: NDArray[Any], output: int = 0, **attributes: Any
    ) -> None:
        names = [f"c{len(self.constants) + at}" for at in range(len(constants))]
        self.constants += map(numpy_helper.from_array, constants, names)
        inputs = [f"v{len(self.nodes)}", *names]
        outputs = [""] * output + [f"v{len(self.nodes) + 1}"]
        self.nodes.append(helper.make_node(op, inputs, outputs, **attributes))

    def layer(self, inputs: int, outputs: int) -> tuple[Array, Array]:
        values = self.rng.normal(0, inputs**-0.5, (inputs + 1, outputs))
        return values[1:].astype(np.float32), values[0].astype(np.float32)

    def convolution(self, channels: int) -> dict[str, Any]:
        weights, bias = self.layer(KERNEL * channels, FILTERS)
        kernels = weights.reshape(KERNEL, channels, FILTERS).transpose()
        self.add("Conv", kernels, bias, pads=[KERNEL // 2] * 2)
        self.add("Relu")
        self.add("MaxPool", kernel_shape=[POOL], strides=[POOL])
        return dense(weights, bias)

    def lstm(self, inputs: int, last: bool) -> dict[str, Any]:
        def in_onnx_order(gates: Array) -> Array:
            input_gate, forget, candidate, output = np.split(gates.T, 4)
            return np.concatenate([input_gate, output, forget, candidate])[None]

        layers = [self.layer(width, 4 * UNITS) for width in (inputs, UNITS)]
        weights = [in_onnx_order(weights) for weights, _ in layers]
        bias = np.hstack([in_onnx_order(bias) for _, bias in layers])
        self.add("LSTM", *weights, bias, output=int(last), hidden_size=UNITS)
        self.add("Squeeze", np.array([0 if last else 1]))
        return {"input": dense(*layers[0]), "recurrent": dense(*layers[1])}

    def head(self) -> dict[str, Any]:
        hidden, output = self.layer(UNITS, NEURONS), self.layer(NEURONS, 1)
        self.add("Gemm", *hidden)
        self.add("Relu")
        self.add("Gemm", *output)
        return perceptron([hidden[0], output[0]], [hidden[1], output[1]], "relu")

    def session(self) -> onnxruntime.InferenceSession:
        ends = [("v0", ["n", TIMESTEPS, FEATURES]), (f"v{len(self.nodes)}", ["n", 1])]
        first, last = (
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)]  # type: ignore[arg-type]
            for name, shape in ends
        )
        graph = helper.make_graph(self.nodes, "cnn-lstm", first, last, self.constants)
        opsets = [helper.make_opsetid("", 17)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        return onnxruntime.InferenceSession(model.SerializeToString(), options)
