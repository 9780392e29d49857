"""Data that lives on a GPU. The rest of the library sees it as an ordinary array, which is copied back only if read."""

import os
from collections.abc import Callable, Hashable, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from hmmkit.core.arrays import Ints
from hmmkit.core.data.forms import ArrayForm
from hmmkit.core.errors import DataError, DeviceError

_INSTALL = "install the cuda extra (pip install 'hmmkit[cuda]'), or leave the data on the CPU"


@cache
def card() -> Any:
    """The array library of the card: CuPy, or NumPy under Numba's CUDA simulator."""
    if os.environ.get("NUMBA_ENABLE_CUDASIM") == "1":
        return np
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(f"GPU support is not installed ({error}); {_INSTALL}") from None
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise DeviceError(
            f"no NVIDIA GPU can be used ({error}); check nvidia-smi, or leave the data on the CPU"
        ) from None
    return cupy


def to_host(array: Any) -> Any:
    return array if isinstance(array, np.ndarray | np.generic) else array.get()


def within_memory(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except MemoryError as error:
        raise DeviceError(
            f"the GPU has too little free memory ({error}); "
            "pass fewer sequences at a time, or leave the data on the CPU"
        ) from None


class Resident(NDArrayOperatorsMixin):
    """An array on the card. The GPU engine uses it in place; anything else gets a copy on the host."""

    def __init__(self, on_card: Any) -> None:
        self.on_card, self.shape, self.ndim, self.dtype = on_card, on_card.shape, on_card.ndim, on_card.dtype

    @cached_property
    def on_host(self) -> Any:
        return to_host(self.on_card)

    def __len__(self) -> int:
        return len(self.on_card)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.on_host, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*(x.on_host if isinstance(x, Resident) else x for x in inputs), **options)

    def __getitem__(self, index: Any) -> Any:
        return Resident(self.on_card[None]) if index is None else self.on_host[index]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "on_card":
            raise AttributeError(name)
        return getattr(self.on_host, name)


class ResidentForm(ArrayForm):
    """Rows on the card. `restore` puts a result, which is on the card too, into the caller's form."""

    device = "cuda"

    def __init__(self, on_card: Any, restore: Callable[..., Any], lengths: Ints | None = None) -> None:
        if on_card.ndim not in (1, 2):
            raise DataError(f"data has shape {on_card.shape}; give rows x columns, and lengths= for several sequences")
        self.rows, self.restore, self.lengths, self.n_rows = Resident(on_card), restore, lengths, len(on_card)

    @property
    def values(self) -> Any:
        return self.rows.on_host

    @property
    def width(self) -> int:
        return int(self.rows.shape[1]) if self.rows.ndim == 2 else 1

    def numbers(self) -> tuple[Resident, bool] | None:
        """The rows as (T, D) doubles and whether none is missing; or None if one is infinite."""
        values = card().ascontiguousarray(self.rows.on_card, np.float64).reshape(self.n_rows, -1)
        complete = bool(np.isfinite(to_host(values.sum())))
        return (Resident(values), complete) if complete or not card().isinf(values).any() else None

    def indices(self, limit: int) -> tuple[Resident, int] | None:
        """As `Columns.indices`."""
        if self.width != 1 or self.rows.dtype.kind not in "iu":
            return None
        codes = card().ascontiguousarray(self.rows.on_card, np.int64).ravel()
        top = int(codes.view(np.uint64).max())
        return (Resident(codes), top) if top < limit else None

    def wrap(self, values: Any, labels: Sequence[Hashable], offsets: Ints) -> Any:
        return self.restore(values, labels, offsets)


def _on_card(values: Any) -> Any:
    """Names of states have no place on a card, so they stay on the host."""
    if isinstance(values, Resident):
        return values.on_card
    return card().asarray(values) if values.dtype.kind in "biuf" else values


def adopted(array: Any) -> ResidentForm:
    """A CuPy array or a PyTorch tensor, without a copy. Results go back as the same kind."""
    if not hasattr(array, "detach"):
        return ResidentForm(card().asarray(array), lambda values, *_: _on_card(values))

    def as_tensor(values: Any, *_: Any) -> Any:
        import torch

        return torch.from_dlpack(_on_card(values)) if values.dtype.kind in "biuf" else values

    return ResidentForm(card().asarray(card().from_dlpack(array.detach())), as_tensor)


def uploaded(form: ArrayForm) -> ArrayForm:
    """An array of numbers goes to the card now. Other data goes once it has been packed for a model."""
    library = card()
    if isinstance(form, ResidentForm) or form.names is not None or form.values.dtype.kind not in "biuf":
        return form
    on_card = within_memory(library.array, form.values)
    return ResidentForm(on_card, lambda values, *rest: form.wrap(np.asarray(values), *rest), form.lengths)
