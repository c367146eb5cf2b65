"""A module's state as safetensors, whatever views, ties or sparse tensors it has."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn


def flatten(module: nn.Module) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Dense tensors by name, with a tied one once. The metadata says how to make the other entries."""
    tensors: dict[str, Tensor] = {}
    others: dict[str, Any] = {}
    first_names: dict[int, str] = {}
    for name, value in module.state_dict(keep_vars=True).items():
        if not isinstance(value, Tensor):
            others[name] = {"value": value}
        elif first_names.setdefault(id(value), name) != name:
            others[name] = {"same": first_names[id(value)]}
        elif nn.parameter.is_lazy(value):
            others[name] = {"unset": True}
        elif value.layout is torch.strided:
            tensors[name] = value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        else:
            sparse = value.detach().cpu().to_sparse_coo().coalesce()
            tensors |= {f"{name}:indices": sparse.indices().clone(), f"{name}:values": sparse.values().clone()}
            others[name] = {"sparse": list(value.shape)}
    return tensors, {"others": json.dumps(others)}


def save_weights(module: nn.Module, path: Path) -> None:
    tensors, metadata = flatten(module)
    save_file(tensors, path, metadata)


def load_weights(module: nn.Module, path: Path, names: Collection[str]) -> None:
    """Loads the modules called `names`, which are all of those in `module`. The file may hold more."""
    with safe_open(path, "pt") as file:
        state = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        restore(module, state, json.loads(file.metadata()["others"]), names)


def restore(module: nn.Module, state: dict[str, Any], others: dict[str, Any], names: Collection[str]) -> None:
    """The inverse of `flatten`."""
    current = module.state_dict(keep_vars=True)
    for name, entry in others.items():
        if "sparse" in entry:
            parts = state.pop(f"{name}:indices"), state.pop(f"{name}:values")
            sparse = torch.sparse_coo_tensor(*parts, entry["sparse"], check_invariants=True)
            state[name] = sparse.to_sparse(layout=current.get(name, sparse).layout)
        elif "same" in entry:
            state[name] = state[entry["same"]]
        else:
            state[name] = entry.get("value", current.get(name))
    prefixes = tuple(f"{name}." for name in names)
    module.load_state_dict({name: value for name, value in state.items() if name.startswith(prefixes)})
