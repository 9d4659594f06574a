"""tinyfn.compat. Each test has its own process, since this one has the real JAX."""

import os
import subprocess
import sys
import textwrap
import venv

import jax
import pytest
from checks import fresh_python

from tinyfn import compat

PROGRAM = """
import sys
import jax, jax.numpy as jnp
from neighbour import SCALE
print(__name__, type(jnp.ones(1)).__module__.partition(".")[0], *sys.argv[1:])
print(jax.jit(jax.grad(lambda x: SCALE * x * x))(2.0), jnp.ones(1).dtype)
sys.exit(3)
"""


def launch(*arguments, cwd=None, **environment):
    command = [sys.executable, "-m", "tinyfn.compat", *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=os.environ | environment)


def installed(source):
    return fresh_python("import tinyfn.compat; tinyfn.compat.install()\n" + textwrap.dedent(source))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "neighbour.py").write_text("SCALE = 5")
    return tmp_path


def test_a_script_gets_its_arguments_its_neighbours_and_its_exit_status(folder):
    done = launch(folder / "program.py", "-m", "--help")
    assert done.stdout.split() == ["__main__", "tinyfn", "-m", "--help", "20.0", "float32"], done.stderr
    assert done.returncode == 3


def test_a_module_runs_as_main(folder):
    done = launch("-m", "program", "x", cwd=folder)
    assert done.stdout.split() == ["__main__", "tinyfn", "x", "20.0", "float32"], done.stderr
    assert done.returncode == 3


def test_jaxs_environment_variable_enables_x64(folder):
    assert launch(folder / "program.py", JAX_ENABLE_X64="True").stdout.split()[-1] == "float64"


@pytest.mark.parametrize(
    "arguments, message",
    [([], "usage"), (["-m"], "usage"), (["-c"], "usage"), (["absent.py"], "no file 'absent.py'")],
)
def test_a_wrong_command_line_fails_without_a_traceback(arguments, message):
    done = launch(*arguments)
    assert done.returncode and message in done.stderr and "Traceback" not in done.stderr


def test_every_form_of_import_gives_tinyfns_own_objects():
    assert (
        installed("""
        import jax.scipy.stats.norm as norm
        import jax.numpy.linalg
        from jax import lax, config, random
        from jax.nn.initializers import he_normal
        from jax import *
        print(norm is fn.scipy.stats.norm, jax.numpy is fnp, lax.scan is fn.lax.scan, config is fn.config)
        print(random is fn.random, he_normal is fn.nn.initializers.he_normal, vmap is fn.vmap)
        print(fnp.__name__ == fnp.__spec__.name == "tinyfn.numpy", "grad" in dir(jax))
    """)
        == ["True"] * 9
    )


def test_the_version_is_the_jax_release_that_the_tests_compare_with():
    assert installed("import jax; print(jax.__version__, fn.__version__ != jax.__version__)") == [
        jax.__version__,
        "True",
    ]


def test_a_part_that_tinyfn_lacks_is_never_taken_from_jax():
    assert installed("""
        import importlib, sys
        for name in ("jax._src.pjit", "jax.transforms.pallas", "jax.scipy.absent"):
            try:
                importlib.import_module(name)
            except ModuleNotFoundError as error:
                print(error.name)
        print("jaxlib" in sys.modules)
    """) == ["jax._src.pjit", "jax.transforms", "jax.scipy.absent", "False"]


def test_installing_twice_changes_nothing():
    source = "import jax as first; tinyfn.compat.install(); import jax; print(jax is first)"
    assert installed(source) == ["True"]


def test_it_is_off_until_installed_and_refuses_to_replace_an_imported_jax():
    with pytest.raises(RuntimeError, match="already imported"):
        compat.install()
    assert sys.modules["jax"] is jax and jax.numpy.__name__ == "jax.numpy"


def test_compilations_are_logged_where_jaxs_are():
    assert installed("""
        import jax, logging, sys
        logging.getLogger("jax").addHandler(logging.StreamHandler(sys.stdout))
        with jax.log_compiles():
            jax.jit(jax.numpy.sin)(1.0)
    """)[:1] == ["Finished"]


def test_code_runs_as_main_with_its_arguments(folder):
    done = launch("-c", PROGRAM, "x", cwd=folder)
    assert done.stdout.split() == ["__main__", "tinyfn", "x", "20.0", "float32"], done.stderr


def test_variables_count_when_the_script_itself_sets_them():
    source = """if True:
        import os
        os.environ.update(JAX_ENABLE_X64="1", JAX_NUMPY_RANK_PROMOTION="raise", JAX_PLATFORMS="cuda,cpu")
        import jax
        jax.config.update("jax_platform_name", "cpu")
        os.environ["XLA_FLAGS"] = "--xla_dump_to=x --xla_force_host_platform_device_count=3"
        print(jax.numpy.ones(1).dtype, jax.config.jax_numpy_rank_promotion, jax.config.jax_platforms)
        print(jax.device_count())
    """
    done = launch("-c", source, TINYFN_NUM_CPU_DEVICES="", JAX_NUM_CPU_DEVICES="", TINYFN_PLATFORMS="")
    assert done.stdout.split() == ["float64", "raise", "cuda,cpu", "3"], done.stderr


def test_a_variable_that_would_change_results_is_refused_by_name():
    done = launch("-c", "import jax", JAX_THREEFRY_PARTITIONABLE="false")
    assert "NotImplementedError: JAX_THREEFRY_PARTITIONABLE" in done.stderr


PARENT = """
import multiprocessing, subprocess, sys

def library():
    import jax
    return jax.Array.__module__.partition(".")[0]

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(library), flush=True)
    subprocess.run([sys.executable, "-c", "import sys; print('tinyfn' in sys.modules, sys.customized)"])
    subprocess.run([sys.executable, "-c", "import jax.numpy as jnp; print(jnp.__name__)"])
"""


def test_children_get_tinyfn_only_when_they_import_jax_and_keep_their_sitecustomize(tmp_path):
    (tmp_path / "parent.py").write_text(PARENT)
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.customized = 'yes'")
    done = launch(tmp_path / "parent.py", PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]))
    assert done.stdout.split() == ["tinyfn", "False", "yes", "tinyfn.numpy"], done.stderr
    assert not done.stderr


def test_a_child_python_without_tinyfn_keeps_its_own_jax(tmp_path):
    venv.create(tmp_path / "other", symlinks=True)
    (tmp_path / "jax.py").write_text("print('its own')")
    source = f"""if True:
        import os, subprocess
        os.environ["PYTHONPATH"] = os.environ["PYTHONPATH"].split(os.pathsep)[0]
        subprocess.run([{str(tmp_path / "other/bin/python")!r}, "-c", "import jax"], cwd={str(tmp_path)!r})
    """
    done = launch("-c", source)
    assert (done.stdout, done.stderr) == ("its own\n", "")
