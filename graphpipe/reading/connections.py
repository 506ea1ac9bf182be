"""The options of Gloo connections beside a process group. torch has no public way to them."""

import os
import socket
from typing import Any

import psutil
import torch
import torch.distributed as dist


def gloo_options(group: Any) -> Any:
    """Take the group's timeout and its network. Gloo alone would go by the host's name."""
    gloo: Any = dist.ProcessGroupGloo
    has_gloo = "cpu:gloo" in dist.get_backend_config(group)
    theirs = group._get_backend(torch.device("cpu" if has_gloo else "cuda")).options
    options = gloo._Options()
    options._timeout = theirs._timeout
    if has_gloo:
        options._devices, options._threads = theirs._devices, theirs._threads
    else:
        names = os.environ.get("GLOO_SOCKET_IFNAME") or nccl_interface()
        options._devices = [gloo.create_device(interface=name) for name in names.split(",")]
    return options


def nccl_interface() -> str:
    """Choose as NCCL does: by NCCL_SOCKET_IFNAME, or else InfiniBand first and loopback last."""
    states, families = psutil.net_if_stats(), (socket.AF_INET, socket.AF_INET6)
    names = [
        name
        for name, addresses in psutil.net_if_addrs().items()
        if name in states and states[name].isup and any(a.family in families for a in addresses)
    ]
    rules = [os.environ.get("NCCL_SOCKET_IFNAME"), "ib", "^docker,lo,virbr", "docker", "lo"]
    for rule in filter(None, rules):
        listed = tuple(rule.lstrip("^=").split(","))
        for name in names:
            matches = name in listed if "=" in rule[:2] else name.startswith(listed)
            if matches != rule.startswith("^"):
                return name
    return names[0]
