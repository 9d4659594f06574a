"""Loss and gradient of a 4-block MLP-Mixer computed in bfloat16 from float32 master weights, on 16 images."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp

PATCHES, WIDTH = 64, 128
TOLERANCE = 5e-2


def rms(x):
    y = x.astype(fnp.float32)
    return (y * fn.lax.rsqrt(fnp.mean(y**2, -1, keepdims=True) + 1e-6)).astype(x.dtype)


def loss(params, images, labels):
    params = fn.tree.map(lambda p: p.astype(fnp.bfloat16), params)
    x = (
        images.astype(fnp.bfloat16).reshape(-1, 8, 4, 8, 4, 3).swapaxes(2, 3).reshape(-1, PATCHES, 48)
        @ params["stem"]
    )
    for a, b, c, d in params["blocks"]:
        x = x + fnp.einsum("bhc,hp->bpc", fn.nn.gelu(fnp.einsum("bpc,ph->bhc", rms(x), a)), b)
        x = x + fn.nn.gelu(rms(x) @ c) @ d
    logits = (rms(x).mean(1) @ params["head"]).astype(fnp.float32)
    return -(fn.nn.log_softmax(logits) * fn.nn.one_hot(labels, 10)).sum(-1).mean()


def build(rng):
    def dense(m, n):
        return (rng.standard_normal((m, n)) / m**0.5).astype(np.float32)

    blocks = [
        (dense(PATCHES, 128), dense(128, PATCHES), dense(WIDTH, 512), dense(512, WIDTH)) for _ in range(4)
    ]
    params = {"stem": dense(48, WIDTH), "blocks": blocks, "head": dense(WIDTH, 10)}
    images = rng.standard_normal((16, 32, 32, 3)).astype(np.float32)
    return fn.value_and_grad(loss), (params, images, rng.integers(10, size=16, dtype=np.int32))
