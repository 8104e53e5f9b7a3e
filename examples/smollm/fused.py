"""Puts the ops of the example `llm` into a Llama model of `transformers`, for inference."""

# PyTorch and transformers are untyped for mypy here, so their classes cannot be checked as bases.
# mypy: allow-subclassing-any

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.cache_utils import Cache, CacheLayerMixin
from transformers.integrations.sdpa_attention import sdpa_attention_forward

# A block's output and the residual. They pass between layers as a pair, because the next norm adds them.
Stream = tuple[Tensor, Tensor]


def fuse(model: Any, ops: Any) -> None:
    """Replaces the layers of a `LlamaForCausalLM`. `ops` is the plugin, from `opdock.torch.load`."""
    body = model.model
    cos, sin = body.rotary_emb(body.norm.weight, torch.arange(model.config.max_position_embeddings))
    cos_sin = torch.cat([cos.chunk(2, -1)[0], sin.chunk(2, -1)[0]], -1)
    body.layers = nn.ModuleList(Layer(layer, cos_sin, ops) for layer in body.layers)
    body.norm = LastNorm(body.norm, ops)
    body.rotary_emb = Positions()
    model.requires_grad_(False)


def new_cache(model: Any, capacity: int, ops: Any) -> Cache:
    """A cache for `capacity` tokens, to which each step appends in place."""
    return Cache(layers=[CacheLayer(capacity, ops) for _ in model.model.layers])


def add_and_norm(stream: Stream, norm: Any, ops: Any) -> Stream:
    changed: Stream = ops.add_rms_norm(*stream, norm.weight, epsilon=norm.variance_epsilon)
    return changed


class Layer(nn.Module):
    """A decoder layer with one projection for query, key and value, and one for the two halves of its MLP."""

    def __init__(self, layer: Any, cos_sin: Tensor, ops: Any) -> None:
        super().__init__()
        attention, mlp = layer.self_attn, layer.mlp
        self.ops, self.cos_sin, self.index, self.head_dim = ops, cos_sin, attention.layer_idx, attention.head_dim
        self.heads = [attention.config.num_attention_heads, *[attention.config.num_key_value_heads] * 2]
        # `sdpa_attention_forward` reads these two.
        self.num_key_value_groups, self.is_causal = attention.num_key_value_groups, True
        self.first_norm, self.second_norm = layer.input_layernorm, layer.post_attention_layernorm
        self.qkv = nn.Parameter(torch.cat([attention.q_proj.weight, attention.k_proj.weight, attention.v_proj.weight]))
        self.gate_up = nn.Parameter(torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight]))
        self.out, self.down = attention.o_proj.weight, mlp.down_proj.weight

    def forward(
        self,
        stream: Tensor | Stream,
        attention_mask: Tensor | None,
        position_embeddings: Tensor,
        cache: Cache | None,
        **_: Any,
    ) -> Stream:
        # The first layer gets the embeddings, which may be the caller's.
        pair = stream if isinstance(stream, tuple) else (stream.clone(), torch.zeros_like(stream))
        x, residual = add_and_norm(pair, self.first_norm, self.ops)
        x = self.attend(x, attention_mask, position_embeddings, cache)
        x, residual = add_and_norm((x, residual), self.second_norm, self.ops)
        return functional.linear(self.ops.silu_and_mul(functional.linear(x, self.gate_up)), self.down), residual

    def attend(self, x: Tensor, mask: Tensor | None, positions: Tensor, cache: Cache | None) -> Tensor:
        projection = functional.linear(x, self.qkv).unflatten(-1, (-1, self.head_dim))
        query, key, _ = projection.flatten(0, 1).split(self.heads, 1)
        self.ops.rotary_embedding(positions, self.cos_sin, query, key)

        # These are views of the same projection, so they have been rotated.
        query, key, value = projection.transpose(1, 2).split(self.heads, 1)
        if cache is not None:
            key, value = cache.update(key, value, self.index)
        mixed, _ = sdpa_attention_forward(self, query, key, value, mask)
        return functional.linear(mixed.flatten(2), self.out)


class LastNorm(nn.Module):
    """Ends the stream."""

    def __init__(self, norm: Any, ops: Any) -> None:
        super().__init__()
        self.norm, self.ops = norm, ops

    def forward(self, stream: Stream) -> Tensor:
        return add_and_norm(stream, self.norm, self.ops)[0]


class Positions(nn.Module):
    """Gives the layers each token's position, in place of its cosines and sines."""

    def forward(self, x: Tensor, position_ids: Tensor) -> Tensor:
        return position_ids.expand(x.shape[:2]).flatten()


class CacheLayer(CacheLayerMixin):
    """One layer's keys and values, as [capacity, batch, heads, d], so that a token is a row."""

    def __init__(self, capacity: int, ops: Any) -> None:
        super().__init__()
        self.capacity, self.ops, self.cumulative_length = capacity, ops, 0

    def lazy_initialization(self, key: Tensor, value: Tensor) -> None:
        batch, heads, _, d = key.shape
        self.keys, self.values = key.new_empty(2, self.capacity, batch, heads, d)
        self.is_initialized = True

    def update(self, key: Tensor, value: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        if not self.is_initialized:
            self.lazy_initialization(key, value)
        length = self.cumulative_length + key.shape[2]
        slots = torch.arange(self.cumulative_length, length)
        self.ops.append_rows(self.keys, key.permute(2, 0, 1, 3), slots)
        self.ops.append_rows(self.values, value.permute(2, 0, 1, 3), slots)
        self.cumulative_length = length
        return self.keys[:length].permute(1, 2, 0, 3), self.values[:length].permute(1, 2, 0, 3)

    def reorder_cache(self, beams: Tensor) -> None:
        self.keys, self.values = self.keys[:, beams], self.values[:, beams]

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.cumulative_length + query_length, 0

    def get_seq_length(self) -> int:
        return self.cumulative_length

    def get_max_length(self) -> int:
        return self.capacity
