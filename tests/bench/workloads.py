"""The names and shapes of the states that the benchmarks use. The models are Llama 3's."""

import json
import math
from pathlib import Path

Workload = dict[str, tuple[int, ...]]

# Layers, width, width of the keys and values, width of the feed-forward block, vocabulary.
MODELS = {
    "shallow": (4, 1024, 256, 3584, 32000),
    "small": (16, 1024, 256, 3584, 32000),
    "8b": (32, 4096, 1024, 14336, 128256),
    "405b": (126, 16384, 1024, 53248, 128256),
}


def training_state(model: str) -> Workload:
    """Each parameter with Adam's two moments, all float32."""
    layers, width, kv, ffn, vocabulary = MODELS[model]
    block: Workload = {
        "attn.q": (width, width),
        "attn.k": (kv, width),
        "attn.v": (kv, width),
        "attn.o": (width, width),
        "mlp.gate": (ffn, width),
        "mlp.up": (ffn, width),
        "mlp.down": (width, ffn),
        "attn_norm": (width,),
        "mlp_norm": (width,),
    }
    modules: Workload = {
        "embed": (vocabulary, width),
        "norm": (width,),
        "head": (vocabulary, width),
    }
    for layer in range(layers):
        modules |= {f"layers.{layer}.{name}": shape for name, shape in block.items()}
    keys = ("model.{}.weight", "optim.{}.weight.exp_avg", "optim.{}.weight.exp_avg_sq")
    return {key.format(name): shape for name, shape in modules.items() for key in keys}


def with_counters(state: Workload) -> Workload:
    """Adds Adam's `step` for each parameter: a scalar that every rank holds."""
    moments = (name for name in state if name.endswith(".exp_avg"))
    return state | {name.removesuffix("exp_avg") + "step": () for name in moments}


def tiny_tensors() -> Workload:
    """20,000 of 4 KB."""
    return {f"experts.{number}.weight": (32, 32) for number in range(20_000)}


def uneven_tensors() -> Workload:
    """No two have one shape, so none can share a layout."""
    return {f"tables.{number}": (8192 + number, 8192) for number in range(500)}


def size_bytes(model: str) -> int:
    return sum(4 * math.prod(shape) for shape in training_state(model).values())


def write_json(model: str, folder: Path) -> Path:
    """For the C++ programs."""
    path = folder / f"{model}.json"
    state = uneven_tensors() if model == "uneven" else with_counters(training_state(model))
    path.write_text(json.dumps(state))
    return path
