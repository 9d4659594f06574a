"""What libraries use of JAX's backends, its deprecated sharding names, and the bases of their own types."""

from checks import fresh_python


def test_libraries_find_backends_and_deprecated_names_and_can_define_types():
    printed = fresh_python("""
        import tinyfn.compat

        tinyfn.compat.install()
        import jax, numpy as np
        from jax._src import dtypes
        from jax.experimental import hijax
        from jax.experimental.pjit import pjit
        from jax.experimental.shard_map import shard_map
        from jax.extend import backend

        print(*backend.backends(), backend.get_backend().devices() == jax.devices())
        mesh = jax.make_mesh((2, 2), ("i", "j"))
        total = shard_map(lambda x: jax.lax.psum(x, "i"), mesh, jax.P("i"), jax.P(), auto={"j"})
        print(pjit(total, jax.NamedSharding(mesh, jax.P("i")))(np.array([3, 4])).item())

        class Own(dtypes.ExtendedDType): ...

        for use in (hijax.HiPrimitive("own").bind, lambda: jax.numpy.zeros(2, Own())):
            try:
                use()
            except (NotImplementedError, TypeError):
                print("raises")
    """)
    assert printed == ["cpu", "True", "7", "raises", "raises"]
