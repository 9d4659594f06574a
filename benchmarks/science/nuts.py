"""Ten NUTS-like transitions of 16 chains on a logistic regression, in float64: nested while loops under vmap."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp

fn.config.update("jax_enable_x64", True)
D, DEPTH, EPS = 20, 6, 0.04
TOLERANCE = 1e-6


def step(positions, seed, x, y):
    potential = fn.value_and_grad(lambda q: 0.5 * q @ q - fn.nn.log_sigmoid(y * (x @ q)).sum())

    def choose(flag, a, b):
        return fn.tree.map(lambda a, b: fnp.where(flag, a, b), a, b)

    def transition(q, key):
        key, sub = fn.random.split(key)
        p = fn.random.normal(sub, (D,))
        u, g = potential(q)
        h0 = u + 0.5 * p @ p

        def subtree(edge, eps, depth, key):
            def leaf(s):
                (q, p, g), i = s["edge"], s["i"]
                p = p - eps / 2 * g
                q = q + eps * p
                u, g = potential(q)
                p = p - eps / 2 * g
                weight = h0 - u - 0.5 * p @ p
                total, rho = fnp.logaddexp(s["weight"], weight), s["rho"] + p
                take = fnp.log(fn.random.uniform(fn.random.fold_in(key, i))) < weight - total
                top = fnp.bitwise_count(i >> 1).astype(int)
                ps, rhos = fn.lax.cond(
                    i % 2 == 0,
                    lambda: (s["ps"].at[top].set(p), s["rhos"].at[top].set(rho)),
                    lambda: (s["ps"], s["rhos"]),
                )
                bottom = top - fnp.bitwise_count((~i & (i + 1)) - 1).astype(int) + 1

                def check(c):
                    span = rho - rhos[c[0]] + ps[c[0]]
                    return c[0] - 1, (span @ ps[c[0]] < 0) | (span @ p < 0)

                _, turning = fn.lax.while_loop(
                    lambda c: (c[0] >= bottom) & ~c[1], check, (top, fnp.array(False))
                )
                sample = fnp.where(take, q, s["sample"])
                stop = turning | (weight < -1000)
                return dict(
                    edge=(q, p, g), i=i + 1, weight=total, rho=rho, sample=sample, ps=ps, rhos=rhos, stop=stop
                )

            stack = fnp.zeros((DEPTH, D))
            s = dict(
                edge=edge,
                i=0,
                weight=-fnp.inf,
                rho=fnp.zeros(D),
                sample=edge[0],
                ps=stack,
                rhos=stack,
                stop=False,
            )
            return fn.lax.while_loop(lambda s: (s["i"] < 2**depth) & ~s["stop"], leaf, s)

        def double(t):
            a, b, c = fn.random.split(fn.random.fold_in(key, t["depth"]), 3)
            forward = fn.random.bernoulli(a)
            s = subtree(choose(forward, t["right"], t["left"]), fnp.where(forward, EPS, -EPS), t["depth"], b)
            left, right = choose(forward, (t["left"], s["edge"]), (s["edge"], t["right"]))
            take = ~s["stop"] & (fnp.log(fn.random.uniform(c)) < s["weight"] - t["weight"])
            rho = t["rho"] + s["rho"]
            return dict(
                left=left,
                right=right,
                rho=rho,
                depth=t["depth"] + 1,
                weight=fnp.logaddexp(t["weight"], s["weight"]),
                sample=fnp.where(take, s["sample"], t["sample"]),
                stop=s["stop"] | (rho @ left[1] < 0) | (rho @ right[1] < 0),
            )

        t = dict(left=(q, p, g), right=(q, p, g), rho=p, depth=0, weight=0.0, sample=q, stop=False)
        t = fn.lax.while_loop(lambda t: (t["depth"] < DEPTH) & ~t["stop"], double, t)
        return t["sample"], (t["sample"], t["depth"])

    def chain(q, key):
        return fn.lax.scan(transition, q, fn.random.split(key, 10))[1]

    return fn.vmap(chain)(positions, fn.random.split(fn.random.key(seed), len(positions)))


def build(rng):
    data = rng.normal(size=(200, D)), rng.choice([-1.0, 1.0], 200)
    return step, (0.1 * rng.normal(size=(16, D)), np.array(rng.integers(1000), np.int32), *data)
