"""Convolutions: windows of the padded input, contracted with the kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tinyfn.core.annotations import DTypeLike
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.core.placement import placing
from tinyfn.ir import build
from tinyfn.ir.args import Axes, Shape
from tinyfn.ir.dtypes import DType
from tinyfn.ir.sizes import are_equal, maximum
from tinyfn.ir.uop import UOp
from tinyfn.lax.annotations import ShardingLike
from tinyfn.lax.movement import rev, transpose
from tinyfn.lax.operands import NUMBER_OR_BOOL, as_sizes, distinct_axes, integers, matched
from tinyfn.lax.products import PrecisionLike, apply_product, dot_general, factors
from tinyfn.lax.windows import Padding, Slide, dilated, slides, windowed


class ConvDimensionNumbers(NamedTuple):
    """Where each operand of a convolution keeps its axes.

    Attributes:
        lhs_spec: The input's batch axis, its feature axis, and then its spatial axes.
        rhs_spec: The kernel's axis of output features, that of input features, and then its spatial axes.
        out_spec: The result's axes, in the order of `lhs_spec`.
    """

    lhs_spec: Sequence[int]
    rhs_spec: Sequence[int]
    out_spec: Sequence[int]


ConvGeneralDilatedDimensionNumbers = tuple[str, str, str] | ConvDimensionNumbers | None


def conv_general_permutations(dimension_numbers: Sequence[str]) -> tuple[Axes, Axes, Axes]:
    """Layouts such as `("NHWC", "HWIO", "NHWC")` as the three lists of a `ConvDimensionNumbers`."""
    spatial = "".join(letter for letter in dimension_numbers[1] if letter not in "OI")
    orders = [named + spatial for named in ("NC", "OI", "NC")]
    if [sorted(set(order)) for order in orders] != list(map(sorted, dimension_numbers)):
        raise TypeError(
            f"a convolution's layouts need N and C, O and I, and N and C, each with the same spatial letters "
            f"and none twice, as in ('NHWC', 'HWIO', 'NHWC'). Got {dimension_numbers}."
        )
    lhs, rhs, out = (tuple(map(layout.index, order)) for layout, order in zip(dimension_numbers, orders))
    return lhs, rhs, out


def conv_dimension_numbers(
    lhs_shape: Sequence[int], rhs_shape: Sequence[int], dimension_numbers: ConvGeneralDilatedDimensionNumbers
) -> ConvDimensionNumbers:
    """A convolution's layouts as axis numbers, checked against the shapes of its input and its kernel.

    `dimension_numbers` is as for `conv_general_dilated`. None means `("NC...", "OI...", "NC...")`.
    """
    ndim = len(lhs_shape)
    specs: Any = dimension_numbers or [range(ndim)] * 3
    if isinstance(specs[0], str):
        specs = conv_general_permutations(specs)
    if ndim < 2 or {len(rhs_shape), *map(len, specs)} != {ndim}:
        raise TypeError(
            f"a convolution's input {tuple(lhs_shape)}, kernel {tuple(rhs_shape)} and layouts "
            f"{dimension_numbers} must all have the same number of axes, at least 2."
        )
    return ConvDimensionNumbers(*(distinct_axes("a convolution", spec, ndim, TypeError) for spec in specs))


def _split(x: UOp, axis: int, groups: int) -> UOp:
    return build.reshape(x, (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))


# Labels for the contraction. Spatial axis k has the labels 2k, for which window, and 2k + 1, inside it.
_BATCH, _INPUT, _OUTPUT, _GROUP = -1, -2, -3, -4


def _windows(
    x: UOp, spec: Sequence[int], moves: tuple[Slide, ...], groups: int = 1, grouped: int = _INPUT
) -> tuple[UOp, list[int]]:
    """The windows of a convolution's input, and the label of each of their axes.

    With several `groups`, the axis that has the label `grouped` is split among them.
    """
    by_axis = dict(zip(spec[2:], moves))
    along = [by_axis.get(axis) for axis in range(x.ndim)]
    labels = _arranged(spec, [[_BATCH], [_INPUT], *([2 * k, 2 * k + 1] for k in range(len(moves)))])
    if groups > 1:
        axis = spec[grouped == _INPUT]
        x = _split(x, axis, groups)
        along.insert(axis, None)
        labels.insert(labels.index(grouped), _GROUP)
    return windowed(x, 0, along), labels


def _arranged(spec: Sequence[int], labels: Sequence[Sequence[int]]) -> list[int]:
    """The labels of each of the axes that `spec` lists, in the order of the array."""
    return [label for _, group in sorted(zip(spec, labels)) for label in group]


def _convolve(
    x: UOp,
    kernel: UOp,
    numbers: ConvDimensionNumbers,
    moves: tuple[Slide, ...],
    groups: int,
    grouped: int,
    dtype: DType,
) -> UOp:
    x, x_labels = _windows(x, numbers.lhs_spec, moves, groups, grouped)
    outputs = [_GROUP, _OUTPUT] if groups > 1 else [_OUTPUT]
    kernel_labels = _arranged(
        numbers.rhs_spec, [outputs, [_INPUT], *([2 * k + 1] for k in range(len(moves)))]
    )
    labels = _arranged(numbers.out_spec, [[_BATCH], outputs, *([2 * k] for k in range(len(moves)))])
    if groups > 1:
        kernel = _split(kernel, numbers.rhs_spec[0], groups)
    out = build.contract(x, kernel, tuple(x_labels), tuple(kernel_labels), tuple(labels))
    return build.cast(_merged(out, numbers.out_spec[1], len(outputs)), dtype)


def _merged(x: UOp, axis: int, count: int) -> UOp:
    return build.reshape(
        x, (*x.shape[:axis], math.prod(x.shape[axis : axis + count]), *x.shape[axis + count :])
    )


def _spatial(shape: Sequence[int], spec: Sequence[int]) -> Shape:
    return tuple([shape[axis] for axis in spec[2:]])


@placing
def conv_general_dilated(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Slides the kernel `rhs`, unflipped, over the input `lhs`, in any layout and any number of dimensions.

    For images with their channels last, `nn.conv` is simpler.

    Args:
        window_strides: The step between windows, for each spatial axis.
        padding: `"VALID"` for none, `"SAME"` for a window at every stride, or a `(low, high)` count of zeros for
            each spatial axis. Of an odd total, `"SAME"` puts the extra zero last and `"SAME_LOWER"` first.
        lhs_dilation: The distance to which the input's elements are spread, with zeros between. It needs `padding`
            as pairs.
        rhs_dilation: The same for the kernel, which so reaches further.
        dimension_numbers: The layouts of the input, the kernel and the result, such as `("NHWC", "HWIO", "NHWC")`.
            N is the batch, C the features, I and O the kernel's input and output features, and any other letter a
            spatial axis. The default is `("NC...", "OI...", "NC...")`.
        feature_group_count: Splits the features into this many blocks. Each block of outputs sees only its own
            inputs.
        batch_group_count: Likewise, but each block of outputs sees its own block of the batch.
        precision: As for `dot_general`.
        preferred_element_type: As for `dot_general`.

    Examples:
        >>> signal, kernel = fnp.array([[[1.0, 4.0, 9.0, 16.0]]]), fnp.array([[[-1.0, 1.0]]])
        >>> lax.conv_general_dilated(signal, kernel, (1,), "VALID")
        Array([[[3., 5., 7.]]], dtype=float32)
    """
    name = "conv_general_dilated"
    x, kernel = matched(name, NUMBER_OR_BOOL, lhs, rhs)
    x, kernel, dtype = factors(name, x, kernel, precision, preferred_element_type)
    numbers = conv_dimension_numbers(x.shape, kernel.shape, dimension_numbers)
    if isinstance(padding, str) and lhs_dilation is not None and any(each != 1 for each in lhs_dilation):
        raise ValueError(
            f"{name}: with lhs_dilation, give padding as (low, high) pairs, or use conv_transpose."
        )
    shape, sizes = _spatial(x.shape, numbers.lhs_spec), _spatial(kernel.shape, numbers.rhs_spec)
    moves = slides(name, shape, sizes, window_strides, padding, lhs_dilation, rhs_dilation)
    batch, features = (x.shape[axis] for axis in numbers.lhs_spec[:2])
    outputs, inputs = (kernel.shape[axis] for axis in numbers.rhs_spec[:2])
    by_feature, by_batch = integers([feature_group_count, batch_group_count])
    groups = by_feature * by_batch
    if (
        min(by_feature, by_batch) != 1
        or features != inputs * by_feature
        or not are_equal(outputs % groups, 0)
        or not are_equal(batch % by_batch, 0)
    ):
        raise ValueError(
            f"{name}: the input has batch {batch} and {features} features, and the kernel maps {inputs} "
            f"features to {outputs}. The input needs feature_group_count={by_feature} times the kernel's "
            f"features; that count and batch_group_count={by_batch} must divide what they split, and one of "
            "them must be 1."
        )
    grouped = _BATCH if by_batch > 1 else _INPUT
    return apply_product(
        precision, _convolve, x, kernel, numbers, moves, groups, grouped, dtype, weak=x._aval.weak
    )


def conv(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: str,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """`conv_general_dilated` without dilation, for an input and a kernel in the default layouts.

    `lhs` is `(batch, inputs, *space)` and `rhs` is `(outputs, inputs, *window)`.
    """
    return conv_with_general_padding(
        lhs, rhs, window_strides, padding, None, None, precision, preferred_element_type
    )


def conv_with_general_padding(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None,
    rhs_dilation: Sequence[int] | None,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """`conv_general_dilated` for an input `(batch, inputs, *space)` and a kernel `(outputs, inputs, *window)`."""
    geometry = window_strides, padding, lhs_dilation, rhs_dilation
    return conv_general_dilated(
        lhs, rhs, *geometry, precision=precision, preferred_element_type=preferred_element_type
    )


def _transposed_pads(reach: int, stride: int, padding: str | Sequence[int]) -> tuple[int, int]:
    """The padding of the spread input that undoes a forward convolution's `padding`."""
    if not isinstance(padding, str):
        return reach - 1 - padding[0], reach - 1 - padding[1]
    if padding not in ("SAME", "VALID"):
        raise ValueError(
            f"conv_transpose: unknown padding {padding!r}. Use 'SAME', 'VALID' or (low, high) pairs."
        )
    total = reach + stride - 2 + (maximum(reach - stride, 0) if padding == "VALID" else 0)
    low = reach - 1 if padding == "VALID" or stride >= reach else (total + 1) // 2
    return low, total - low


def conv_transpose(
    lhs: ArrayLike,
    rhs: ArrayLike,
    strides: Sequence[int],
    padding: Padding,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers = None,
    transpose_kernel: bool = False,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    use_consistent_padding: bool = False,
) -> Array:
    """Spreads the input `lhs` out by `strides`, and then convolves it with `rhs`. Networks use it to enlarge images.

    Unlike in `conv_general_dilated`, the default layouts are `(batch, *space, inputs)` and
    `(*window, inputs, outputs)`. The arguments that are not listed here are as for that function.

    Args:
        padding: `"SAME"`, which multiplies each size by its stride, `"VALID"`, or a `(low, high)` pair for each
            spatial axis of the spread input.
        transpose_kernel: Whether to flip the kernel and swap its inputs and outputs. This is then the transpose of
            the convolution that has the same kernel.
        use_consistent_padding: Whether pairs in `padding` are those of that forward convolution instead.

    Examples:
        >>> lax.conv_transpose(fnp.ones((1, 8, 8, 3)), fnp.ones((3, 3, 3, 5)), (2, 2), "SAME").shape
        (1, 16, 16, 5)
    """
    x, kernel = as_array(lhs, "conv_transpose"), as_array(rhs, "conv_transpose")
    rank = x.ndim - 2
    if dimension_numbers is None:
        channels_last = (0, rank + 1, *range(1, rank + 1))
        dimension_numbers = ConvDimensionNumbers(channels_last, (rank + 1, rank, *range(rank)), channels_last)
    numbers = conv_dimension_numbers(x.shape, kernel.shape, dimension_numbers)
    if isinstance(padding, str) or use_consistent_padding:
        dilations = [1] * rank if rhs_dilation is None else rhs_dilation
        reaches = map(dilated, _spatial(kernel.shape, numbers.rhs_spec), dilations)
        padding = list(
            map(_transposed_pads, reaches, strides, [padding] * rank if isinstance(padding, str) else padding)
        )
    if transpose_kernel:
        outputs, inputs, *spatial = numbers.rhs_spec
        kernel, numbers = rev(kernel, spatial), numbers._replace(rhs_spec=(inputs, outputs, *spatial))
    geometry = [1] * rank, padding, strides, rhs_dilation, numbers
    return conv_general_dilated(
        x, kernel, *geometry, precision=precision, preferred_element_type=preferred_element_type
    )


def _patches(x: UOp, numbers: ConvDimensionNumbers, moves: tuple[Slide, ...], dtype: DType) -> UOp:
    x, labels = _windows(x, numbers.lhs_spec, moves)
    patch = [_INPUT, *(2 * k + 1 for k in range(len(moves)))]
    order = _arranged(numbers.out_spec, [[_BATCH], patch, *([2 * k] for k in range(len(moves)))])
    return build.cast(
        _merged(build.permute(x, tuple(map(labels.index, order))), numbers.out_spec[1], len(patch)), dtype
    )


def conv_general_dilated_patches(
    lhs: ArrayLike,
    filter_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers = None,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """The window of `filter_shape` that a convolution would see at each place, flattened into the feature axis.

    That axis is ordered by input feature, and then by position in the window. The other arguments are as for
    `conv_general_dilated`.
    """
    name = "conv_general_dilated_patches"
    x, _, dtype = factors(name, lhs, lhs, precision, preferred_element_type)
    numbers = conv_dimension_numbers(x.shape, (1, 1, *filter_shape), dimension_numbers)
    shape = _spatial(x.shape, numbers.lhs_spec)
    moves = slides(name, shape, filter_shape, window_strides, padding, lhs_dilation, rhs_dilation)
    return apply(_patches, x, numbers, moves, dtype)


def conv_general_dilated_local(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    filter_shape: Sequence[int],
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers = None,
    precision: PrecisionLike = None,
) -> Array:
    """A convolution whose weights differ from place to place.

    The spatial axes of `rhs` are those of the result, and its input features are those of
    `conv_general_dilated_patches` for a window of `filter_shape`. The other arguments are as for
    `conv_general_dilated`.
    """
    geometry = filter_shape, window_strides, padding, lhs_dilation, rhs_dilation, dimension_numbers
    patches = conv_general_dilated_patches(lhs, *geometry)
    weights = as_array(rhs, "conv_general_dilated_local")
    _, rhs_spec, out_spec = conv_dimension_numbers(patches.shape, weights.shape, dimension_numbers)
    out = dot_general(
        patches, weights, ((out_spec[1:2], rhs_spec[1:2]), (out_spec[2:], rhs_spec[2:])), precision
    )
    places = [*out_spec[2:], *out_spec[:2]]
    return transpose(out, [places.index(axis) for axis in range(out.ndim)])


def conv_shape_tuple(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    strides: Sequence[int],
    pads: Padding,
    batch_group_count: int = 1,
) -> Shape:
    """The shape of the result of `conv`, for operands of these shapes. `pads` is its `padding`."""
    shape = as_sizes(lhs_shape[2:])
    moves = slides("conv_shape_tuple", shape, rhs_shape[2:], strides, pads, None, None)
    return (lhs_shape[0] // batch_group_count, rhs_shape[0], *map(Slide.windows_along, moves, shape))


def conv_general_shape_tuple(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers,
) -> Shape:
    """The shape of a convolution's result, in any layouts."""
    lhs_spec, rhs_spec, out_spec = conv_dimension_numbers(lhs_shape, rhs_shape, dimension_numbers)
    x, kernel = [lhs_shape[axis] for axis in lhs_spec], [rhs_shape[axis] for axis in rhs_spec]
    return tuple(
        [size for _, size in sorted(zip(out_spec, conv_shape_tuple(x, kernel, window_strides, padding)))]
    )


def conv_transpose_shape_tuple(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers,
) -> Shape:
    """The shape of the result of `conv_transpose`, in any layouts."""
    lhs_spec, rhs_spec, out_spec = conv_dimension_numbers(lhs_shape, rhs_shape, dimension_numbers)
    shape, sizes = _spatial(lhs_shape, lhs_spec), _spatial(rhs_shape, rhs_spec)
    if isinstance(padding, str):
        padding = list(map(_transposed_pads, sizes, window_strides, [padding] * len(sizes)))
    moves = slides(
        "conv_transpose_shape_tuple", shape, sizes, [1] * len(sizes), padding, window_strides, None
    )
    out = lhs_shape[lhs_spec[0]], rhs_shape[rhs_spec[0]], *map(Slide.windows_along, moves, shape)
    return tuple([size for _, size in sorted(zip(out_spec, out))])
