"""tinyfn.lax's convolutions."""

import numpy as np
from library.rows import bfloat16, floats, ints, over, row

IMAGES, KERNEL = floats(2, 4, 6, 5), floats(6, 4, 3, 2)
LAST = ("NHWC", "HWIO", "NHWC")
SHUFFLED = ("WCNH", "IWOH", "HNWC")
PAIRS = [(1, 2), (0, -1)]
CONV = "lax.conv_general_dilated"

ROWS = [
    [row(CONV, IMAGES, KERNEL, (2, 1), padding) for padding in ("SAME", "SAME_LOWER", "VALID", PAIRS)],
    row(CONV, IMAGES, KERNEL, (1, 2), PAIRS, (2, 3), (1, 2)),
    row(CONV, IMAGES, KERNEL, (1, 1), "SAME", rhs_dilation=(2, 2)),
    row(CONV, floats(2, 6, 5, 3), floats(3, 3, 3, 4), (1, 1), "SAME", dimension_numbers=LAST),
    row(CONV, floats(5, 3, 2, 6), floats(3, 2, 4, 3), (1, 2), PAIRS, dimension_numbers=SHUFFLED),
    row(CONV, IMAGES, floats(6, 2, 3, 2), (1, 1), "SAME", feature_group_count=2),
    row(CONV, floats(2, 6, 5, 3), floats(2, 2, 1, 6), (2, 2), "SAME", None, None, LAST, 3),
    row(CONV, floats(4, 3, 6), floats(6, 3, 2), (1,), "VALID", batch_group_count=2),
    row(CONV, floats(1, 2, 4, 4, 3), floats(2, 2, 2, 2, 2), (1, 2, 1), "SAME"),
    row(CONV, floats(2, 3), floats(4, 3), (), "VALID"),
    row(CONV, floats(1, 2, 2), floats(3, 2, 4), (1,), "VALID"),
    row(CONV, floats(0, 2, 5), floats(3, 2, 2), (1,), "SAME"),
    row(CONV, ints(1, 2, 5), ints(3, 2, 2), (1,), "SAME"),
    [
        row(CONV, floats(1, 2, 5, dtype=d), floats(3, 2, 2, dtype=d), (1,), "SAME")
        for d in (bfloat16, np.complex64)
    ],
    row(
        "lax.conv",
        ints(1, 2, 5, dtype=np.int8) * 9,
        ints(3, 2, 2, dtype=np.int8),
        (1,),
        "SAME",
        None,
        np.int32,
    ),
    row("lax.conv", IMAGES, KERNEL, (1, 2), "SAME"),
    row("lax.conv_with_general_padding", IMAGES, KERNEL, (1, 1), PAIRS, (2, 1), None),
    [
        row("lax.conv_transpose", floats(1, 4, 3, 2), floats(3, 2, 2, 3), strides, padding)
        for strides in [(2, 1), (4, 2)]
        for padding in ("SAME", "VALID", PAIRS)
    ],
    row("lax.conv_transpose", floats(1, 4, 2), floats(4, 3, 2), (2,), "SAME", (2,), transpose_kernel=True),
    row("lax.conv_transpose", floats(1, 4, 2), floats(4, 2, 3), (3,), "SAME"),
    [
        row(
            "lax.conv_transpose", floats(1, 4, 2), floats(4, 2, 3), (3,), padding, use_consistent_padding=True
        )
        for padding in ([(1, 2)], "SAME", "VALID")
    ],
    row("lax.conv_transpose", floats(1, 2, 4), floats(3, 2, 3), (2,), "VALID", None, ("NCH", "OIH", "NCH")),
    row("lax.conv_general_dilated_patches", IMAGES, (2, 3), (2, 1), "SAME"),
    row(
        "lax.conv_general_dilated_patches",
        floats(5, 3, 2, 6),
        (2, 3),
        (1, 2),
        PAIRS,
        (2, 1),
        (1, 2),
        SHUFFLED,
    ),
    row("lax.conv_general_dilated_local", floats(2, 3, 5), floats(4, 6, 4), (1,), "VALID", (2,)),
    row(
        "lax.conv_general_dilated_local",
        floats(2, 4, 3, 2),
        floats(2, 3, 8, 5),
        (2, 1),
        "SAME",
        (2, 2),
        None,
        None,
        LAST,
    ),
    over("lax.conv_dimension_numbers", [((1,) * 4, (1,) * 4, layouts) for layouts in (None, LAST, SHUFFLED)]),
    row("lax.conv_general_permutations", SHUFFLED),
    over("lax.conv_shape_tuple", [(IMAGES.shape, KERNEL.shape, (2, 1), pads) for pads in ("SAME", PAIRS)]),
    row("lax.conv_general_shape_tuple", (2, 6, 5, 3), (3, 3, 3, 4), (2, 1), "VALID", LAST),
]
