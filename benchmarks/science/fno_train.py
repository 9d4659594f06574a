"""Loss and gradient of a 4-layer 2-D Fourier neural operator (width 24, 10 modes) on 4 fields of 64x64."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp

WIDTH, MODES, N, BATCH = 24, 10, 64, 4


def spectral(x, layer):
    f = fnp.fft.rfft2(x, axes=(1, 2))
    w = layer["real"] + 1j * layer["imag"]
    out = fnp.zeros_like(f)
    out = out.at[:, :MODES, :MODES].set(fnp.einsum("bxyi,xyio->bxyo", f[:, :MODES, :MODES], w[0]))
    out = out.at[:, -MODES:, :MODES].set(fnp.einsum("bxyi,xyio->bxyo", f[:, -MODES:, :MODES], w[1]))
    return fnp.fft.irfft2(out, s=(N, N), axes=(1, 2))


def loss(params, a, u):
    x = a @ params["lift"]
    for layer in params["layers"]:
        x = fn.nn.gelu(spectral(x, layer) + x @ layer["skip"])
    return fnp.mean((x @ params["project"] - u) ** 2)


def build(rng):
    def normal(*shape, scale=1):
        return (scale * rng.standard_normal(shape)).astype(np.float32)

    def layer():
        real, imag = normal(2, 2, MODES, MODES, WIDTH, WIDTH, scale=0.1)
        return {"real": real, "imag": imag, "skip": normal(WIDTH, WIDTH, scale=WIDTH**-0.5)}

    params = {
        "lift": normal(3, WIDTH),
        "layers": [layer() for _ in range(4)],
        "project": normal(WIDTH, 1, scale=0.2),
    }
    return fn.value_and_grad(loss), (params, normal(BATCH, N, N, 3), normal(BATCH, N, N, 1))
