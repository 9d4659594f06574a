"""Lineax's least squares agree with NumPy, and Optimistix's root and its derivative with SciPy."""

import jax
import jax.numpy as jnp
import lineax
import numpy as np
import optimistix
from scipy.special import lambertw

rng = np.random.default_rng(0)
a, b = rng.normal(size=(6, 3)).astype(np.float32), rng.normal(size=6).astype(np.float32)
fit = lineax.linear_solve(lineax.MatrixLinearOperator(jnp.asarray(a)), jnp.asarray(b), lineax.QR())
np.testing.assert_allclose(fit.value, np.linalg.lstsq(a, b)[0], atol=1e-5)


def lambert(z):
    newton = optimistix.Newton(rtol=1e-5, atol=1e-5)
    return optimistix.root_find(lambda w, z: w * jnp.exp(w) - z, newton, jnp.array(1.0), z).value


value, slope = jax.jit(jax.value_and_grad(lambert))(5.0)
w = lambertw(5).real
np.testing.assert_allclose([value, slope], [w, w / (5 * (1 + w))], rtol=1e-4)
