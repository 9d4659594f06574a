"""NumPyro: the density of a Poisson rate agrees with SciPy, and NUTS finds its conjugate posterior."""

import jax
import numpy as np
import numpyro
from numpyro import distributions
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import log_density
from scipy import stats

counts = np.array([4, 7, 3, 5, 6, 2])


def model():
    rate = numpyro.sample("rate", distributions.Gamma(3.0, 2.0))
    with numpyro.plate("days", len(counts)):
        numpyro.sample("counts", distributions.Poisson(rate), obs=counts)


density = jax.jit(lambda rate: log_density(model, (), {}, {"rate": rate})[0])(4.0)
exact = stats.gamma(3, scale=1 / 2).logpdf(4) + stats.poisson(4).logpmf(counts).sum()
np.testing.assert_allclose(density, exact, rtol=1e-5)

mcmc = MCMC(NUTS(model), num_warmup=300, num_samples=4000, progress_bar=False)
mcmc.run(jax.random.key(0))
draws = np.asarray(mcmc.get_samples()["rate"])
posterior = stats.gamma(3 + counts.sum(), scale=1 / (2 + len(counts)))
# About five standard errors.
np.testing.assert_allclose([draws.mean(), draws.std()], [posterior.mean(), posterior.std()], atol=0.09)
