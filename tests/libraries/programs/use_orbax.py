"""Orbax: a manager keeps the last two checkpoints, and restores their values and dtypes exactly."""

import tempfile

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp

weights = np.arange(12, dtype=np.float32).reshape(3, 4)


def state(step):
    return {"layer": {"w": jnp.asarray(weights) * step, "b": jnp.full(4, step, jnp.bfloat16)}, "step": step}


options = ocp.CheckpointManagerOptions(max_to_keep=2)
with tempfile.TemporaryDirectory() as folder, ocp.CheckpointManager(folder, options=options) as manager:
    for step in (1, 2, 3):
        manager.save(step, args=ocp.args.StandardSave(state(step)))
    manager.wait_until_finished()
    assert list(manager.all_steps()) == [2, 3]
    restored = manager.restore(2, args=ocp.args.StandardRestore(state(0)))

assert restored["step"] == 2
assert isinstance(restored["layer"]["w"], jax.Array)
assert restored["layer"]["b"].dtype == jnp.bfloat16
np.testing.assert_array_equal(restored["layer"]["w"], 2 * weights)
np.testing.assert_array_equal(np.asarray(restored["layer"]["b"], np.float32), [2, 2, 2, 2])
