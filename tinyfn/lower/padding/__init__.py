"""Makes every shape static, by padding each dynamic size to its bound. `bodies.py` is the pass."""
