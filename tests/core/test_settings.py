"""Settings: those that act, those that are only accepted, and those that are refused."""

import enum
import re
from pathlib import Path

import jax
import numpy as np
import pytest
from checks import fresh_python

import tinyfn
import tinyfn.numpy as fnp
from tinyfn.core.config_table import OPTIONS
from tinyfn.experimental.compilation_cache import compilation_cache


def test_each_setting_is_jaxs_and_takes_jaxs_default():
    for name in OPTIONS.keys() - {"checked", "profiling", "num_cpu_devices"}:
        default = jax.config.values[f"jax_{name}"]
        default = default.name.lower() if isinstance(default, enum.Enum) else default
        ours = tinyfn.config.values[f"jax_{name}"]
        assert ours is None or ours == default, name


def test_the_manual_names_every_setting():
    manual = (Path(tinyfn.__file__).parent.parent / "docs/settings.md").read_text()
    assert not OPTIONS.keys() - set(re.findall(r"`(\w+)`", manual))


def test_an_accepted_setting_is_remembered_and_changes_no_result():
    x = np.random.default_rng(0).normal(size=(8, 8)).astype("float32")
    with tinyfn.default_matmul_precision("bfloat16"), tinyfn.checking_leaks(), tinyfn.transfer_guard("log"):
        assert (
            tinyfn.config.jax_default_matmul_precision == "bfloat16" and tinyfn.config.jax_check_tracer_leaks
        )
        np.testing.assert_allclose(fnp.dot(x, x), x.astype(float) @ x, atol=1e-5)
    assert tinyfn.config.jax_default_matmul_precision is None


@pytest.mark.parametrize(
    "name, value, error",
    [
        ("threefry_partitionable", False, NotImplementedError),
        ("default_prng_impl", "rbg", NotImplementedError),
        ("debug_infs", True, NotImplementedError),
        ("default_matmul_precision", "BF16_BF16_F32", ValueError),
        ("numpy_rank_promotion", "never", ValueError),
    ],
)
def test_a_value_that_cannot_be_honoured_is_refused_by_name(name, value, error):
    before = tinyfn.config.read(name)
    with pytest.raises(error, match=name):
        tinyfn.config.update(f"jax_{name}", value)
    with pytest.raises(error, match=name), getattr(tinyfn, name)(value):
        pass
    assert tinyfn.config.read(name) == before


def test_assigning_a_setting_is_an_error_and_not_lost():
    with pytest.raises(AttributeError, match="cannot be assigned"):
        tinyfn.config.jax_enable_x64 = True


def test_devices_are_chosen_until_they_are_used():
    assert fresh_python("""
        import warnings
        fn.config.update("jax_platforms", "cpu")
        fn.config.update("jax_num_cpu_devices", 3)
        print(fn.device_count())
        fn.config.update("jax_num_cpu_devices", 3)
        warnings.simplefilter("error")
        for change in [("jax_platforms", "cpu"), ("jax_num_cpu_devices", 5), ("jax_platforms", "cuda")]:
            try:
                fn.config.update(*change)
            except Exception as error:
                print(type(error).__name__)
    """) == ["3", "RuntimeError", "UserWarning"]


def test_compiled_code_goes_to_the_chosen_folder_unless_the_cache_is_off(tmp_path):
    try:
        compilation_cache.set_cache_dir(tmp_path)
        tinyfn.config.update("jax_enable_compilation_cache", False)
        tinyfn.jit(lambda x: x * 1.2345)(fnp.ones(7))
        assert not [*tmp_path.iterdir()]
        tinyfn.config.update("jax_enable_compilation_cache", True)
        tinyfn.jit(lambda x: x * 5.4321)(fnp.ones(7))
        assert [*tmp_path.iterdir()]
    finally:
        tinyfn.config.update("jax_enable_compilation_cache", True)
        tinyfn.config.update("jax_compilation_cache_dir", None)


def test_abseil_flags_set_settings():
    pytest.importorskip("absl")
    assert fresh_python("""
        import sys
        from absl import app
        sys.argv[1:] = ["--jax_enable_x64", "--jax_numpy_rank_promotion", "warn"]
        fn.config.parse_flags_with_absl()
        print(fnp.ones(1).dtype, fn.config.jax_numpy_rank_promotion)
        app.run(lambda _: print(fn.config.jax_numpy_dtype_promotion), ["", "--jax_numpy_dtype_promotion=strict"])
    """) == ["float64", "warn", "strict"]


def test_a_jitted_function_is_traced_once_for_each_value_of_a_users_context():
    scale, traces = tinyfn.make_user_context(1), []
    scaled = tinyfn.jit(lambda x: traces.append(scale.value) or x * scale.value)
    for value in (1, 2, 1, 2):
        with scale(value):
            assert all(scaled(fnp.ones(())) == value for _ in range(10))
    assert scaled(fnp.ones(())) == 1 and traces == [1, 2]
