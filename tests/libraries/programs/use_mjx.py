"""MJX: pendulums that are released at several angles swing as they do in MuJoCo's C engine."""

import jax
import mujoco
import numpy as np
from mujoco import mjx

PENDULUM = """
<mujoco>
  <option timestep="0.01"/>
  <worldbody>
    <body>
      <joint axis="0 1 0" damping="0.05"/>
      <geom size="0.05" pos="0 0 -0.5" mass="1" contype="0" conaffinity="0"/>
    </body>
  </worldbody>
</mujoco>
"""
STEPS = 40
model = mujoco.MjModel.from_xml_string(PENDULUM)
on_device, at_rest = mjx.put_model(model), mjx.make_data(model)


def swing(angle):
    data = at_rest.replace(qpos=angle[None])
    return jax.lax.fori_loop(0, STEPS, lambda _, data: mjx.step(on_device, data), data).qpos[0]


def reference(angle):
    data = mujoco.MjData(model)
    data.qpos[0] = angle
    mujoco.mj_step(model, data, STEPS)
    return data.qpos[0]


angles = np.array([0.2, 1, 2.5], np.float32)
np.testing.assert_allclose(jax.jit(jax.vmap(swing))(angles), [reference(x) for x in angles], atol=1e-4)
