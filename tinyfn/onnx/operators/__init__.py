"""The rules of ONNX's operators, by topic. Importing a module enters its rules in the table."""

from tinyfn.onnx.operators import (  # noqa: F401
    attention,
    control_flow,
    convolution,
    creation,
    elementwise,
    indexing,
    movement,
    normalization,
    pooling,
    products,
    quantization,
    recurrent,
    reductions,
    resizing,
    sampling,
    selection,
    signals,
)
from tinyfn.onnx.rules import RULES

# ONNX defines these by a function of other operators. They have no rule here, and that function runs instead.
DEFINED_BY_BODY = (
    "AffineGrid", "BlackmanWindow", "CausalConvWithState", "CenterCropPad", "GeGLU", "GroupedMatMul", "HammingWindow",
    "HannWindow", "LinearAttention", "MeanVarianceNormalization", "NegativeLogLikelihoodLoss", "Pack",
    "SoftmaxCrossEntropyLoss", "SwiGLU", "Unpack",
)  # fmt: skip

__all__ = ["RULES", "DEFINED_BY_BODY"]
