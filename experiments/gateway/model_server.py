"""A model server for drills: onnxruntime on one thread, at a network of a chosen cost.

The network's weights are random. Only the time that it takes matters.
"""

import socket
import statistics
import time
import timeit
from collections.abc import Callable

import numpy as np
import onnxruntime
import uvloop
from onnx import TensorProto, helper

from experiments.gateway import asgi, server
from experiments.gateway.asgi import Receive, Scope, Send
from experiments.storage.onnx_graphs import OnnxGraph

_IMAGE, _CHANNELS = (1, 3, 32, 32), 48
_FIRST_LAYERS, _FITS, _TIMINGS = 16, 2, 9
Model = Callable[[bytes], bytes]


def model_server(listener: socket.socket, service_ms: float, paced: bool) -> Callable[[], None]:
    """A server that answers each request with a class, one at a time, in about `service_ms`.

    A `paced` one has a network of half that cost and waits out the rest, so that its time holds
    while the machine's speed drifts.
    """
    layers, network_s = _FIRST_LAYERS, service_ms / 1000 / (2 if paced else 1)
    for _ in range(_FITS):
        model = _network(layers)
        times_s = timeit.repeat(lambda: model(b""), number=1, repeat=_TIMINGS)  # noqa: B023
        layers = max(round(layers * network_s / statistics.median(times_s)), 1)
    return serving(listener, _network(layers), service_ms * paced)


def serving(listener: socket.socket, model: Model, least_ms: float) -> Callable[[], None]:
    """A server that gives `model` each body, and does nothing else for at least `least_ms`."""

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await asgi.lifespan(receive, send)
        parts = [await receive()]
        while parts[-1].get("more_body"):
            parts.append(await receive())
        due = time.perf_counter() + least_ms / 1000
        label = model(b"".join(part.get("body", b"") for part in parts))
        if (left_s := due - time.perf_counter()) > 0:
            time.sleep(left_s)
        await asgi.answer(send, 200, label)

    return lambda: uvloop.run(server.http_server(app).serve([listener]))


def _network(layers: int) -> Model:
    rng, graph = np.random.default_rng(0), OnnxGraph()
    first, later = (
        graph.constant(rng.normal(0, 0.5 / inputs**0.5, (_CHANNELS, inputs, 3, 3)))
        for inputs in (_IMAGE[1], _CHANNELS)
    )
    signal = "image"
    for kernel in (first, *[later] * layers):
        signal = graph.add("Tanh", graph.add("Conv", signal, kernel, pads=[1] * 4))
    scores = graph.add("ReduceMean", signal, axes=[0, 2, 3], keepdims=0)
    graph.add("ArgMax", scores, keepdims=0, name="label")
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, _IMAGE)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    content = graph.model({"label": TensorProto.INT64}, [image]).SerializeToString()
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])

    def classify(body: bytes) -> bytes:
        pixels = np.resize(np.frombuffer(body, np.uint8), _IMAGE) / np.float32(255)
        return b"%d\n" % session.run(None, {"image": pixels})[0].item()

    return classify
