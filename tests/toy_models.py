"""Tiny ONNX files whose right answers are known, and folders of pictures for them."""

import numpy as np
import onnx
from onnx import numpy_helper, parser
from PIL import Image

NAMES = ["ant", "bee", "cat", "dog"]
COLOURS = np.float32([[0.7, 0.35, 0.35], [0.35, 0.7, 0.35], [0.35, 0.35, 0.7], [0.7, 0.7, 0.7]])


def nearest(centres, sharpness=30):
    """A dense layer's weights `w` and bias `c`, whose largest logit is the nearest centre's."""
    centres = np.asarray(centres, np.float32)
    return {"w": 2 * sharpness * centres, "c": -sharpness * (centres**2).sum(1)}


def by_colour(
    path, before="h = Identity(x)", after="y = Identity(z)", weights=None, takes=None, **options
):
    """`before` makes h of x, z is a dense layer on h's mean colour f, and `after` makes y of z."""
    body = "g = GlobalAveragePool(h) f = Flatten(g) z = Gemm <transB = 1> (f, w, c)"
    model = parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 17]> g ({takes or "float[N, 3, 16, 16]"} x) => '
        f"({options.get('gives', 'float[?, ?] y')}) {{ {before} {body} {after} }}"
    )
    tensors = nearest(COLOURS) | (weights or {})
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name) for name, value in tensors.items()
    )
    onnx.helper.set_model_props(model, options.get("metadata", {}))
    onnx.save(model, path)
    return path


def pictures(folder, names=NAMES, colours=COLOURS, each=15):
    """Noisy pictures of 16 pixels, in a colour for each sub-folder."""
    rng = np.random.default_rng(0)
    for place, (name, colour) in enumerate(zip(names, colours, strict=True)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for n in range(each):
            pixels = colour + rng.normal(0, 0.02, 3) + rng.normal(0, 0.03, (16, 16, 3))
            image = Image.fromarray(np.round(255 * pixels.clip(0, 1)).astype(np.uint8))
            image.save(folder / name / f"{place}-{n}.png")
    return folder
