"""A pretend GPU, whose tensors say `cuda:0` and hold their values on the CPU.

    with pretend_gpu() as gpu:
        trainer = classifier(context={"device_type": "cuda"})
        with gpu.counting() as waits:
            trainer.loop.train_epoch()
    assert waits.total() <= 2, waits

torch takes them for CUDA's tensors, so autocast follows CUDA's rules, and code takes its branches
for a GPU. Mixing them with the CPU's tensors raises an error, and each time that the host would
wait for a real GPU is counted. CUDA graphs are recorded and replayed. It all works in any thread.

It shows nothing about speed, memory, races between streams, or the kernels of a real GPU.
"""

import ctypes
import sys
import time
import warnings
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
from torch.utils._mode_utils import no_dispatch
from torch.utils.weak import WeakIdKeyDictionary

from support.python_backward import run_backward

aten, CPU = torch.ops.aten, torch.device("cpu")

H100, T4, P100 = (9, 0), (7, 5), (6, 0)
"""Compute capabilities."""

_MEMORY = 16 * 2**30
_HALVES = (torch.float16, torch.bfloat16)
_PRODUCTS = {"convolution", "convolution_backward", "mm", "addmm", "bmm", "baddbmm"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_DATA_DEPENDENT = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_ALSO_WAITING = {"nms", "_linalg_eigh", "_linalg_svd", "_linalg_check_errors"}
_DEVICE_NUMBERS = {"cuda": 1, "mps": 13, "privateuseone": 20}
"""The values of `c10::DeviceType`."""

_gpu = None


class GpuTensor(torch.Tensor):
    """A tensor on the pretend GPU. `values_on_cpu` has its values, with the same strides."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls,
            values.shape,
            values.stride(),
            values.storage_offset(),
            dtype=values.dtype,
            device=_gpu.device,
            storage_size=2**40,  # Nothing is allocated, and so the tensor can grow in place.
        )
        tensor.values_on_cpu = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _gpu.run(op, *args, **kwargs or {})

    @property
    def data(self):
        return GpuTensor(self.values_on_cpu.detach())

    @data.setter
    def data(self, other):
        self.values_on_cpu = other.values_on_cpu
        self.follow_values()

    def follow_values(self):
        values = self.values_on_cpu
        if (self.shape, self.stride()) != (values.shape, values.stride()):
            with no_dispatch():
                self.as_strided_(values.shape, values.stride(), values.storage_offset())

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {self.device} device type tensor to numpy")
        return self.detach().cpu().numpy()

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        copy.__dict__ = self.__dict__ | copy.__dict__
        return copy

    def __format__(self, spec):
        return format(self.item(), spec) if self.ndim == 0 else repr(self)

    def __repr__(self):
        return f"GpuTensor({self.values_on_cpu})"


class PretendGpu:
    """Runs operations on `GpuTensor`s by a GPU's rules, and counts what they would cost."""

    def __init__(self, device_type):
        self.device = torch.device(device_type, 0)
        self.waits = Counter()
        """The host's waits, by their cause and the line of code that led to them."""
        self.product_types = set()
        """The types in which convolutions and matrix products have been computed."""
        self.uploaded_bytes = self.replays = self.sync_debug_mode = 0
        self.pinned = WeakIdKeyDictionary()
        self.recording = None

    @contextmanager
    def counting(self):
        """Give a counter that afterwards has the waits within the block."""
        before, within = self.waits.copy(), Counter()
        yield within
        within.update(self.waits - before)

    def wait(self, cause):
        if self.recording:
            raise RuntimeError(f"operation not permitted when stream is capturing ({cause})")
        self.waits[f"{cause} at {_caller()}"] += 1
        if self.sync_debug_mode:
            warnings.warn("called a synchronizing CUDA operation", stacklevel=2)

    def empty(self, op, *args, **kwargs):
        self._check_type(kwargs.get("dtype"))
        return GpuTensor(op(*args, **kwargs | {"device": CPU, "pin_memory": False}))

    def run(self, op, *args, **kwargs):
        tensors = _tensors_in([*args, *kwargs.values()])
        stays = kwargs.get("device", self.device).type != "cpu"
        self._check(op, args, kwargs, tensors, stays)
        plain_args = _mapped(_values_of, args)
        plain_kwargs = {key: _mapped(_values_of, value) for key, value in kwargs.items()}
        plain_kwargs |= {key: _ON_THE_CPU[key] for key in _ON_THE_CPU.keys() & kwargs}
        call = partial(_compute, op, plain_args, plain_kwargs)
        with torch._C._DisableAutocast():
            result = self.recording.add(op, call) if self.recording else call()
        if not stays:
            return result
        if not op._schema.is_mutable:
            return _mapped(GpuTensor, result)
        given = {id(_values_of(tensor)): tensor for tensor in tensors}
        result = _mapped(lambda t: given[id(t)] if id(t) in given else GpuTensor(t), result)
        for tensor in _tensors_in([result]):
            if isinstance(tensor, GpuTensor):
                tensor.follow_values()
        return result

    def _check(self, op, args, kwargs, tensors, stays):
        """Raise what a GPU would raise, and count a wait where it would need one."""
        name = op._opname
        on_host = [tensor for tensor in tensors if not isinstance(tensor, GpuTensor)]
        if stays:
            self._check_type(kwargs.get("dtype"))
        if name == "copy_":
            self._check_copy(*args, **kwargs)
        elif name == "_to_copy":
            if not stays:
                self._download(kwargs.get("non_blocking"))
        elif name in _INDEXING:
            self._check_indexing(*args[:3])
        elif any(t.ndim or (t is args[0] and op._schema.is_mutable) for t in on_host):
            raise self._mixed(op)
        elif _reads_values(op) and kwargs.get("output_size") is None:
            self.wait(name)
        if kwargs.get("generator") is not None:
            raise RuntimeError(f"Expected a '{self.device.type}' generator, but found 'cpu'")
        if name in _PRODUCTS or name.lstrip("_").startswith("upsample_bi"):
            if not args[0].is_floating_point():
                raise NotImplementedError(f"{name} is not implemented for {args[0].dtype}")
            if name in _PRODUCTS:
                self.product_types.add(args[0].dtype)
        if name.startswith(("_fused_adam", "_fused_sgd")):
            self._check_fused(filter(None, args[:3]))

    def _check_type(self, dtype):
        if dtype == torch.float64 and self.device.type == "mps":
            raise TypeError("the MPS framework doesn't support float64")

    def _check_copy(self, target, source, non_blocking=False):
        if not isinstance(target, GpuTensor):
            self._download(non_blocking and self.is_pinned(target))
        elif not isinstance(source, GpuTensor) and source.numel():
            self.uploaded_bytes += source.nbytes
            if not (non_blocking and self.is_pinned(source)):
                self.wait("upload")

    def _download(self, is_asynchronous):
        if not is_asynchronous:
            self.wait("download")

    def _check_indexing(self, indexed, indices, values=None):
        indices = _tensors_in(indices)
        from_host = values is not None and not isinstance(values, GpuTensor)
        if not isinstance(indexed, GpuTensor) or (from_host and values.ndim):
            raise self._mixed("indexing")
        masks = [index for index in indices if index.dtype == torch.bool]
        if from_host and len(masks) == len(indices) == 1 and isinstance(masks[0], GpuTensor):
            return  # torch turns this into `masked_fill_`.
        for index in indices:
            if not isinstance(index, GpuTensor):
                self.wait("upload of an index")
            elif index.dtype == torch.bool:
                self.wait("mask")
        if from_host:
            self.wait("upload")

    def _check_fused(self, lists):
        for alike in zip(*lists, strict=True):
            if len({(t.dtype, t.squeeze().stride()) for t in map(_values_of, alike)}) > 1:
                raise RuntimeError("params, grads and state must have the same dtype and layout")

    def _mixed(self, where):
        return RuntimeError(
            f"Expected all tensors to be on the same device, but found {self.device} and cpu "
            f"in {where}"
        )

    def pin(self, tensor):
        self.pinned[tensor.untyped_storage()] = True
        return tensor

    def is_pinned(self, tensor):
        return not isinstance(tensor, GpuTensor) and tensor.untyped_storage() in self.pinned


class Graph:
    """Repeats recorded operations on the memory that they first had, with no Python between."""

    def __init__(self):
        self._calls, self._overwritten = [], []

    @contextmanager
    def recording(self, **_):
        """A real recording computes nothing, so this one puts back all that it changes."""
        _gpu.wait("synchronize")
        _gpu.recording = self
        try:
            with torch.random.fork_rng([]):
                yield
        finally:
            _gpu.recording = None
            while self._overwritten:
                torch.Tensor.copy_(*self._overwritten.pop())

    def add(self, op, call):
        if op.is_view or torch.Tag.inplace_view in op.tags:
            return call()
        args = call.args[1]
        written = args[3:5] if op._opname == "native_batch_norm" else args[: op._schema.is_mutable]
        self._overwritten += [(t.detach(), t.clone()) for t in _tensors_in(written)]
        result = call()
        self._calls.append((call, [tensor.detach() for tensor in _tensors_in([result])]))
        return result

    def replay(self):
        _gpu.replays += 1
        for call, outputs in self._calls:
            for output, values in zip(outputs, _tensors_in([call()]), strict=True):
                output.copy_(values)


class Event:
    def __init__(self, *_, **__):
        self._time = None

    def record(self, stream=None):
        self._time = time.perf_counter()

    def elapsed_time(self, end):
        return 1000 * (end._time - self._time)

    def query(self):
        return True

    def wait(self, stream=None):
        pass

    def synchronize(self):
        _gpu.wait("synchronize")


class Stream(Event):
    wait_stream = wait_event = Event.wait


@contextmanager
def pretend_gpu(capability=H100, device_type="cuda"):
    """Give the process one GPU for the length of the block. `device_type` may also be `mps`."""
    global _gpu
    _gpu = gpu = PretendGpu(device_type)
    # These look at the devices when they are first imported, and would remember this one.
    import torchvision  # noqa: F401

    with ExitStack() as stack:
        stack.enter_context(_without_a_driver(device_type))
        stack.enter_context(_kernels(gpu))
        stack.enter_context(mock.patch("torch.autograd._engine_run_backward", run_backward))
        # As on a real GPU, a module's weights stay the same objects when it is moved.
        swapping = "torch.__future__._swap_module_params_on_conversion"
        stack.enter_context(mock.patch(swapping, True))
        for patch in _cuda_patches(gpu, capability) if device_type == "cuda" else _mps_patches(gpu):
            stack.enter_context(patch)
        yield gpu


class _Guard(torch._C._acc.DeviceGuard):
    def type_(self):
        return getattr(torch._C._autograd.DeviceType, _gpu.device.type.upper())


_GUARD = _Guard()


@contextmanager
def _without_a_driver(device_type):
    """Give the device a guard that selects devices and streams in name only.

    Python can register a guard only for `privateuseone`, so it is copied from that place.
    """
    torch._C._acc.register_python_privateuseone_device_guard(_GUARD)
    c10 = ctypes.CDLL(str(next(Path(torch.__file__).parent.glob("lib/libc10.*"))))
    guards = (ctypes.c_void_p * 21).in_dll(c10, "_ZN3c104impl26device_guard_impl_registryE")
    place = _DEVICE_NUMBERS[device_type]
    own, guards[place] = guards[place], guards[_DEVICE_NUMBERS["privateuseone"]]
    try:
        yield
    finally:
        guards[place] = own


@contextmanager
def _kernels(gpu):
    """Replace the kernels that make tensors, and those that choose a method by the hardware."""
    key = gpu.device.type.upper()
    with torch.library._scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings(action="ignore"):
            for op in (aten.empty.memory_format, aten.empty_strided.default):
                library.impl(op, partial(gpu.empty, op), key)
            library.impl("copy_", partial(gpu.run, aten.copy_.default), key)
            library.impl("scaled_dot_product_attention", _attention, f"Autograd{key}")
            library.impl("batch_norm", _batch_norm, f"Autograd{key}")
        yield


def _attention(query, key, value, attn_mask=None, *args, **kwargs):
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = attn_mask.to(query.dtype).log()
    return aten._scaled_dot_product_attention_math(query, key, value, attn_mask, *args, **kwargs)[0]


def _batch_norm(*args):
    return aten.native_batch_norm(*args[:-1])[0]


def _cuda_patches(gpu, capability):
    def nothing(*_, **__):
        pass

    def empty(*args, pin_memory=False, real=torch.empty, **kwargs):
        return gpu.pin(real(*args, **kwargs)) if pin_memory else real(*args, **kwargs)

    major, minor = capability
    properties = SimpleNamespace(name="Pretend", major=major, minor=minor, total_memory=_MEMORY)
    stream = Stream()
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_properties": properties,
        "_check_bf16_tensor_supported": True,
        "mem_get_info": (_MEMORY, _MEMORY),
        "get_per_process_memory_fraction": 1.0,
        "current_stream": stream,
        "default_stream": stream,
        "stream": nullcontext(),
    }
    for kind in ("allocated", "reserved"):
        answers |= {f"memory_{kind}": 2**20, f"max_memory_{kind}": 2**20}
    idle = ("_lazy_init", "empty_cache", "reset_peak_memory_stats", "manual_seed_all")
    yield mock.patch.multiple(
        torch.cuda,
        **{name: lambda *_, answer=answer, **__: answer for name, answer in answers.items()},
        **dict.fromkeys([*idle, "set_per_process_memory_fraction"], nothing),
        synchronize=lambda device=None: gpu.wait("synchronize"),
        get_sync_debug_mode=lambda: gpu.sync_debug_mode,
        set_sync_debug_mode=partial(setattr, gpu, "sync_debug_mode"),
        is_current_stream_capturing=lambda: gpu.recording is not None,
        graph=Graph.recording,
        CUDAGraph=Graph,
        Event=Event,
        Stream=Stream,
    )
    yield mock.patch("torch.empty", empty)
    yield mock.patch("torch.Tensor.pin_memory", lambda tensor: gpu.pin(tensor.clone()))
    yield mock.patch("torch.Tensor.is_pinned", lambda tensor: gpu.is_pinned(tensor))
    yield mock.patch("torch.Tensor.record_stream", nothing)


def _mps_patches(gpu):
    yield mock.patch("torch.backends.mps.is_available", lambda: True)
    yield mock.patch("torch.mps.synchronize", partial(gpu.wait, "synchronize"))


_ON_THE_CPU = {"device": CPU, "pin_memory": False}


def _compute(op, args, kwargs):
    """Run `op` on the CPU, which lacks some of a GPU's kernels for half precision."""
    name = op._opname
    if name in _PRODUCTS and (dtype := args[0].dtype) in _HALVES:
        if any(tensor.dtype != dtype for tensor in _tensors_in(args)):
            raise RuntimeError(f"the inputs of {name} must have the same dtype")
        return _mapped(lambda t: t.to(dtype), op(*_mapped(torch.Tensor.float, args), **kwargs))
    if name in ("_softmax", "_log_softmax") and args[2]:
        return op(args[0].float(), args[1], False)
    if name in ("_softmax_backward_data", "_log_softmax_backward_data"):
        return op(*args[:3], args[0].dtype).to(args[3])
    return op(*args, **kwargs)


@cache
def _reads_values(op):
    """Whether the host needs a value from the device to finish `op`, or to size its result."""
    return op._opname in _ALSO_WAITING or not _DATA_DEPENDENT.isdisjoint(op.tags)


def _caller():
    """Return the module and the number of the innermost line that asked torch for something."""
    frame, passed = sys._getframe(), (__name__, "torch.", "contextlib")
    while (module := frame.f_globals.get("__name__", "")).startswith(passed):
        frame = frame.f_back
    return f"{module}:{frame.f_lineno}"


def _values_of(tensor):
    return tensor.values_on_cpu if isinstance(tensor, GpuTensor) else tensor


def _mapped(function, value):
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, list | tuple):
        return type(value)([_mapped(function, each) for each in value])
    return value


def _tensors_in(values):
    found = []
    _mapped(found.append, values)
    return found
