"""PyTorch tensors. The extension reads ordinary ones without coming here."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch.autograd import forward_ad

from insum import _core, _dtypes
from insum._dtypes import DType
from insum._errors import Error, TrackedError, describe_bad_type, describe_type
from insum._libraries.base import HOST, Library, Staged, cannot_read, cannot_write
from insum._tracing import is_exporting

if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 8):
    raise Error(f"Insum needs PyTorch 2.8 or later, not {torch.__version__}")

is_jit_tracing = getattr(torch._C, "_is_tracing", bool)
"""Whether torch.jit.trace is running, in the versions that have it."""


class Torch(Library):
    """Works on PyTorch's current stream, with its caching allocator."""

    has_streams = True
    knows_graphs = True
    dtypes = tuple(getattr(torch, name) for name in _dtypes.LONG_NAMES)
    modes = (
        torch._C._is_any_autocast_enabled,
        torch._C._get_deterministic_algorithms,
        torch._C._len_torch_dispatch_stack,
        is_jit_tracing,
    )
    """The extension leaves a call to `insum._torch` while any of these says yes."""

    def device(self, device: int) -> torch.device:
        """PyTorch's name for a device."""
        return torch.device("cpu") if device == HOST else torch.device("cuda", device)

    def view(self, name: str, array: torch.Tensor) -> object:
        if type(array).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise cannot_read(name, f"a {describe_type(array)} only stands for one")
        if array.device.type not in ("cpu", "cuda"):
            raise Error(f"{name} is on {array.device}, not on the CPU or a CUDA device")
        if array.dtype not in self.dtypes:
            raise Error(
                describe_bad_type(name, str(array.dtype).removeprefix("torch."))
            )
        try:
            # Under torch.func, even a tensor from outside would come back wrapped.
            with torch._C._DisableFuncTorch():
                plain = array.detach().resolve_conj().resolve_neg()
            # Autograd's tensors of zeros have no memory until they are copied.
            if plain._is_zerotensor():
                plain = plain.clone()
            if plain.numel() and not plain.data_ptr():
                raise cannot_read(name, "it has none")
            # Not through DLPack, which in PyTorch 2.8 lacks fp8.
            strides = [stride * plain.itemsize for stride in plain.stride()]
            dtype, device = self.dtypes.index(plain.dtype), plain.get_device()
            return plain.data_ptr(), plain.shape, strides, dtype, device, plain
        except (BufferError, RuntimeError) as error:
            raise cannot_read(name, error) from error

    def stage(self, name: str, array: torch.Tensor) -> Staged:
        if array.is_inference() and not torch.is_inference_mode_enabled():
            raise cannot_write(name, "it is an inference tensor outside inference mode")
        lazy = array.is_neg() or array.is_conj()
        resolved = array.detach().resolve_conj().resolve_neg() if lazy else array
        view = self.view(name, resolved)
        if array.numel() and not array.data_ptr():
            raise Error(f"the output {name} has no memory to write to")

        def deliver() -> torch.Tensor:
            if resolved is not array:
                array.detach().copy_(resolved)
            torch.autograd.graph.increment_version(array)
            return array

        return view, deliver

    def dtype(self, dtype: int) -> Any:
        return self.dtypes[dtype]

    def empty(self, shape: tuple[int, ...], dtype: int, device: int) -> torch.Tensor:
        return torch.empty(shape, dtype=self.dtypes[dtype], device=self.device(device))

    def to_numpy(self, array: torch.Tensor) -> NDArray[Any]:
        if array.dtype in (self.dtypes[each] for each in _dtypes.OPAQUE):
            array = array.float()
        return array.numpy(force=True)

    def from_numpy(self, array: NDArray[Any], dtype: DType, device: int) -> Any:
        if array.dtype.name in (_dtypes.LONG_NAMES[each] for each in _dtypes.OPAQUE):
            array = array.astype("float32")
        elif not array.flags.writeable:
            array = array.copy()
        return torch.from_numpy(array).to(self.device(device), self.dtypes[dtype])

    def convert(self, array: torch.Tensor, dtype: DType) -> torch.Tensor:
        return array.to(self.dtypes[dtype])

    def check_gradient(self, name: str, array: torch.Tensor) -> None:
        if array.requires_grad and torch.is_grad_enabled():
            raise TrackedError(
                f"{name} requires a gradient, which the result would not carry; "
                "detach it or call under torch.no_grad()"
            )
        if is_exporting():
            raise TrackedError(f"{name} is being traced by torch.export")
        if torch._C._functorch.is_functorch_wrapped_tensor(array):
            raise TrackedError(f"{name} is being transformed by torch.func")
        is_inexact = array.is_floating_point() or array.is_complex()
        if array.layout != torch.strided or not is_inexact:
            return
        if forward_ad.unpack_dual(array).tangent is not None:
            raise TrackedError(
                f"{name} has a tangent, which the result would not carry"
            )

    def has_gpu(self) -> bool:
        return torch.cuda.is_available()

    def current_gpu(self) -> int:
        return torch.cuda.current_device()

    def stream(self, device: int) -> int:
        return int(torch.cuda.current_stream(device).cuda_stream)

    def order_before(self, device: int, stream: int) -> None:
        if stream != self.stream(device):
            cuda: Any = torch.cuda
            waiter = (
                cuda.ExternalStream(stream, device)
                if stream
                else cuda.default_stream(device)
            )
            waiter.wait_stream(cuda.current_stream(device))

    def wait(self, device: int) -> None:
        torch.cuda.current_stream(device).synchronize()

    def allocate(self, size: int, device: int) -> tuple[int, object]:
        """Serves the versions of PyTorch that have no exchange table."""
        memory = torch.empty(size, dtype=torch.uint8, device=self.device(device))
        return memory.data_ptr(), memory


LIBRARY = Torch()
_core.warm_torch(LIBRARY, torch)
