"""Gradient-based optimisers with Optax's interface.

```python
optimizer = optim.chain(optim.clip_by_global_norm(1.0), optim.adamw(1e-3))
state = optimizer.init(params)
updates, state = optimizer.update(gradients, state, params)
params = optim.apply_updates(params, updates)
```
"""

from tinyfn.optim.optimizers import adam, adamw, sgd
from tinyfn.optim.schedules import (
    Schedule,
    constant_schedule,
    cosine_decay_schedule,
    exponential_decay,
    join_schedules,
    linear_schedule,
    piecewise_constant_schedule,
    warmup_cosine_decay_schedule,
)
from tinyfn.optim.transformations import (
    GradientTransformation,
    OptState,
    add_decayed_weights,
    apply_updates,
    chain,
    clip,
    clip_by_global_norm,
    scale,
    scale_by_adam,
    scale_by_learning_rate,
    trace,
)

__all__ = [
    "GradientTransformation",
    "OptState",
    "apply_updates",
    "chain",
    "adam",
    "adamw",
    "sgd",
    "add_decayed_weights",
    "clip",
    "clip_by_global_norm",
    "scale",
    "scale_by_adam",
    "scale_by_learning_rate",
    "trace",
    "Schedule",
    "constant_schedule",
    "cosine_decay_schedule",
    "exponential_decay",
    "join_schedules",
    "linear_schedule",
    "piecewise_constant_schedule",
    "warmup_cosine_decay_schedule",
]
