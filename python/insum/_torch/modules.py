"""Layers with sparse weights or sparse inputs, as ordinary modules."""

import math
from collections.abc import Sequence, Sized
from typing import Any

import torch
from torch import nn

from insum._errors import Error, describe_type
from insum._statement import compile
from insum._torch import convolution, handles, tracing
from insum._tracing import is_exporting
from insum.voxels import NeighbourMap, _for_each_axis, neighbour_map

_LINEAR = "y[b,o] = x[b,i] * W[o,i]"
_LINEARS = compile(_LINEAR), compile(_LINEAR + " + bias[o]")

# Dynamo fixes the shapes of a module's own tensors unless it is told their names. Layers
# that differ only in their patterns would then each be compiled.
torch.compiler.config.dynamic_sources += r",.*\['sparse_(weight|indices)'\]"
torch.export.register_dataclass(NeighbourMap, serialized_type_name="insum.NeighbourMap")


def _cast(*tensors: Any) -> list[Any]:
    """As autocast does for a dense layer."""
    device = tensors[0].device.type
    if not torch.is_autocast_enabled(device) or tensors[0].dtype == torch.float64:
        return [*tensors]
    narrow = torch.get_autocast_dtype(device)
    return [None if each is None else each.to(narrow) for each in tensors]


def _make_bias(wanted: bool, length: int, place: Any) -> nn.Parameter | None:
    return nn.Parameter(torch.empty(length, **place)) if wanted else None


def _initialize(module: nn.Module, inputs: float) -> None:
    """As a dense layer with as many inputs to each output."""
    bound = max(inputs, 1) ** -0.5
    for each in module.parameters():
        nn.init.uniform_(each, -bound, bound)


def _check_indices(indices: Any, shape: tuple[int, int]) -> None:
    if not isinstance(indices, torch.Tensor):
        raise Error(f"the indices must be a tensor, not {describe_type(indices)}")
    if indices.ndim != 2 or len(indices) != 2 or "int" not in str(indices.dtype):
        raise Error(
            "the indices must be a row of outputs and a row of inputs, not "
            f"{indices.dtype} of shape {tuple(indices.shape)}"
        )
    for name, row, length in zip(("output", "input"), indices, shape, strict=True):
        if not row.is_meta and len(outside := row[(row < 0) | (row >= length)]):
            raise Error(
                f"a weight has the {name} {int(outside[0])}, "
                f"but the layer has only {length} {name}s"
            )


class SparseLinear(nn.Module):
    """`nn.Linear` with only some of its weights.

    Args:
        in_features: The length of an input's last axis.
        out_features: That of an output's.
        indices: For each weight, its output in the first row and its input in the
            second. A layer without any is for `load_state_dict` to fill.
        bias: Whether it adds a bias.
        device: Where its tensors are.
        dtype: The type of its parameters.

    Attributes:
        sparse_indices: A buffer of the indices.
        sparse_weight: A parameter with a value for each.
    """

    __module__ = "insum.torch"
    sparse_indices: torch.Tensor

    def __init__(
        self,
        in_features: int,
        out_features: int,
        indices: torch.Tensor | None = None,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        indices = torch.zeros(2, 0, dtype=torch.int32) if indices is None else indices
        _check_indices(indices, (out_features, in_features))
        place: Any = {"device": device or indices.device, "dtype": dtype}
        own = indices.to(place["device"], torch.int32, copy=True).contiguous()
        self.register_buffer("sparse_indices", own)
        self.sparse_weight = nn.Parameter(torch.empty(indices.shape[1], **place))
        self.register_parameter("bias", _make_bias(bias, out_features, place))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws new values for the same pattern."""
        _initialize(self, len(self.sparse_weight) / max(1, self.out_features))

    @classmethod
    def from_dense(
        cls, linear: nn.Linear, mask: torch.Tensor | None = None
    ) -> "SparseLinear":
        """A copy with the weights that are not 0, or those where `mask` is not."""
        if not isinstance(getattr(linear, "weight", None), torch.Tensor):
            raise Error(f"from_dense takes one nn.Linear, not {describe_type(linear)}")
        weight = linear.weight
        # torch.nn.utils.prune makes its weight anew only in the next forward pass.
        if hasattr(linear, "weight_orig") and hasattr(linear, "weight_mask"):
            weight = linear.get_parameter("weight_orig") * linear.get_buffer(
                "weight_mask"
            )
        if mask is not None and mask.shape != weight.shape:
            raise Error(
                f"the mask has the shape {tuple(mask.shape)}, but the weight has "
                f"{tuple(weight.shape)}"
            )
        indices = (weight if mask is None else mask).nonzero().T.to(weight.device)
        has_bias = linear.bias is not None
        outputs, inputs = weight.shape
        layer = cls(inputs, outputs, indices, has_bias, weight.device, weight.dtype)
        with torch.no_grad():
            layer.sparse_weight.copy_(weight[tuple(indices)])
            if has_bias:
                layer.get_parameter("bias").copy_(linear.bias)
        source = getattr(linear, "weight_orig", linear.weight)
        layer.sparse_weight.requires_grad_(source.requires_grad)
        if has_bias:
            layer.get_parameter("bias").requires_grad_(linear.bias.requires_grad)
        return layer.train(linear.training)

    @property
    def weight(self) -> torch.Tensor:
        """A dense copy, for a parent that reads it, as PyTorch's transformers do."""
        return self.to_dense()

    def to_dense(self) -> torch.Tensor:
        """The weight as `nn.Linear` has it."""
        zeros = self.sparse_weight.new_zeros(self.out_features, self.in_features)
        places = tuple(self.sparse_indices.long())
        return zeros.index_put(places, self.sparse_weight, accumulate=True)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """Takes any axes before the features."""
        if not input.ndim or input.shape[-1] != self.in_features:
            raise Error(
                f"expected {self.in_features} features along the last axis, found the "
                f"shape {tuple(input.shape)}"
            )
        x, values, bias = _cast(input, self.sparse_weight, self.bias)
        tensors = {"x": x.reshape(math.prod(x.shape[:-1]), self.in_features)}
        tensors |= {} if bias is None else {"bias": bias}
        f, shape = (
            _LINEARS[0 if bias is None else 1],
            (self.out_features, self.in_features),
        )
        if torch.compiler.is_dynamo_compiling() or is_exporting():
            y = tracing.apply_to_entries(
                f._recipe, "W", self.sparse_indices, values, shape, tensors
            )
        else:
            y = f(
                W=handles.find_pattern(self.sparse_indices, shape).with_values(values),
                **tensors,
            )
        result: torch.Tensor = y.reshape(*x.shape[:-1], self.out_features)
        return result

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        """The stored pattern replaces this one, whatever its size."""
        indices, weight = (
            state.get(f"{prefix}sparse_{x}") for x in ("indices", "weight")
        )
        if indices is not None:
            _check_indices(indices, (self.out_features, self.in_features))
            shape = (self.sparse_weight if weight is None else weight).shape
            if shape != indices.shape[1:]:
                raise Error(
                    f"{prefix}sparse_indices has {indices.shape[1]} entries, but the "
                    f"weight has the shape {tuple(shape)}"
                )
            self.sparse_indices = self.sparse_indices.new_empty(indices.shape)
            if shape != self.sparse_weight.shape:
                # An optimizer goes on with the same parameter.
                self.sparse_weight.grad = None
                self.sparse_weight.data = self.sparse_weight.new_empty(shape)
        super()._load_from_state_dict(state, prefix, *rest)

    def extra_repr(self) -> str:
        """What `print` shows."""
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"weights={len(self.sparse_weight)}, bias={self.bias is not None}"
        )


class SparseConv(nn.Module):
    """A convolution over the occupied voxels of a grid, which has a row for each.

        voxels = layer.find_neighbours(coords)
        features = layer(features, voxels)

    With `voxels.transposed()`, a layer is a transposed convolution.

    Args:
        in_channels: The features of an input voxel.
        out_channels: Those of an output voxel.
        kernel_size: Along all three axes, or along each of any number.
        stride: The same for the step between outputs. If it is 1, the outputs are the
            input voxels, and layers with one kernel size can share a map.
        bias: Whether it adds a bias.
        device: Where its parameters are.
        dtype: Their type.
        dilation: The step between the kernel's offsets, along all axes or along each.

    Attributes:
        weight: A matrix of inputs by outputs for each offset of the kernel.
    """

    __module__ = "insum.torch"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int] = 3,
        stride: int | Sequence[int] = 1,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        dilation: int | Sequence[int] = 1,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels = in_channels, out_channels
        axes = len(kernel_size) if isinstance(kernel_size, Sized) else 3
        self.kernel_size = sizes = (*_for_each_axis("kernel_size", kernel_size, axes),)
        self.stride = (*_for_each_axis("stride", stride, axes),)
        self.dilation = (*_for_each_axis("dilation", dilation, axes),)
        place: Any = {"device": device, "dtype": dtype}
        shape = math.prod(sizes), in_channels, out_channels
        self.weight = nn.Parameter(torch.empty(shape, **place))
        self.register_parameter("bias", _make_bias(bias, out_channels, place))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws new values."""
        _initialize(self, len(self.weight) * self.in_channels)

    def find_neighbours(
        self, coords: torch.Tensor, *, batched: bool = False
    ) -> NeighbourMap:
        """The map for these voxels, as `insum.voxels.neighbour_map` makes it."""
        axes = len(self.kernel_size)
        if getattr(coords, "ndim", 0) == 2 and coords.shape[1] != axes + batched:
            raise Error(
                f"coords has {coords.shape[1]} columns, but the kernel has {axes} axes; "
                "batched=True stands for one more, which numbers the clouds"
            )
        return neighbour_map(
            coords,
            self.kernel_size,
            self.stride,
            dilation=self.dilation,
            batched=batched,
        )

    def forward(self, features: torch.Tensor, voxels: NeighbourMap) -> torch.Tensor:
        """Gives a row for each of `voxels.coords`."""
        if not isinstance(voxels, NeighbourMap):
            raise Error(
                f"expected a map from find_neighbours, not {describe_type(voxels)}"
            )
        spans = [*zip(self.kernel_size, self.dilation, strict=True)]
        first = tuple(-((size - 1) // 2) * gap for size, gap in spans)
        last = tuple(size // 2 * gap for size, gap in spans)
        found = len(voxels.offsets), voxels.offsets[0], voxels.offsets[-1]
        if found != (len(self.weight), first, last):
            raise Error(
                f"the map is not for a kernel of the size {self.kernel_size} and the "
                f"dilation {self.dilation}"
            )
        if voxels.stride != self.stride:
            raise Error(f"the map has the stride {voxels.stride}, not {self.stride}")
        if not isinstance(features, torch.Tensor):
            raise Error(f"the features must be a tensor, not {describe_type(features)}")
        if features.shape[1:] != (self.in_channels,):
            raise Error(
                f"expected a row of {self.in_channels} features for each voxel, found "
                f"the shape {tuple(features.shape)}"
            )
        if features.shape[0] != voxels.inputs.shape[0]:
            raise Error(
                f"the map has {voxels.inputs.shape[0]} input voxels, but the features "
                f"have {features.shape[0]} rows"
            )
        In, W, bias = _cast(features, self.weight, self.bias)
        Out = convolution.convolve(In, W, voxels)
        return Out if bias is None else Out + bias

    def extra_repr(self) -> str:
        """What `print` shows."""
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, dilation={self.dilation}, bias={self.bias is not None}"
        )
