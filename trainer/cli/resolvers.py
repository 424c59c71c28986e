"""Defaults in the node models' YAML that follow other settings."""

from __future__ import annotations

from typing import Any

from omegaconf import DictConfig, OmegaConf


def deep(value: Any, otherwise: Any, *, _root_: DictConfig) -> Any:
    """The deep recipe's value. It is for a shipped class that learns labels."""
    shipped = str(_root_.model.get("_target_")).startswith("gnn_ascend.")
    return value if shipped and _root_.model.get("objective") != "links" else otherwise


def links(value: Any, otherwise: Any, *, _root_: DictConfig) -> Any:
    return value if _root_.model.get("objective") == "links" else otherwise


def depth(layers: int, *, _root_: DictConfig) -> int:
    """As many layers as there are fan-outs. Otherwise only residual layers go deeper than two."""
    if (fanouts := _root_.model.get("fanouts")) is not None:
        return len(fanouts) if OmegaConf.is_list(fanouts) else 1
    return layers if _root_.model.get("residual") else 2


def register() -> None:
    for resolver in (deep, links, depth):
        OmegaConf.register_new_resolver(resolver.__name__, resolver, replace=True)
