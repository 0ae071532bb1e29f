"""The memory that answering takes on a device besides the weights, from shapes alone."""

from unifiedqa_v2.inference.accelerator.sizes import LIMITS, Limits, Sizer
from unifiedqa_v2.inference.cpu import batching
from unifiedqa_v2.model.config import Execution, Lengths, T5Config
from unifiedqa_v2.model.sharding import MeshShape

# The most that a CPU's pool needs for a round, with padding.
_CPU_POOL_TOKENS = 2**18


def working_bytes(
    config: T5Config, execution: Execution, mesh: MeshShape, lengths: Lengths, platform: str
) -> int:
    """At the peak, for the fullest round, with the longest inputs and answers."""
    limits = LIMITS.get(platform)
    sizer = Sizer(config, execution, mesh.model, lengths, limits or Limits())
    sizes = sizer.sizes(lengths.inputs)
    length = sizes.row_length
    if limits:
        pool_rows, encoder_rows, slots = sizes.pool_rows, sizes.encoder_rows, sizes.slots
    else:
        pool_rows, slots = (
            _CPU_POOL_TOKENS // length,
            batching.decoder_rows(config, execution, lengths),
        )
        encoder_rows = max(1, batching.ENCODER_TOKENS // length)

    bias = 4 * config.num_heads * length**2 // mesh.model
    encoder = encoder_rows * sizer.encoder_row_bytes(length)
    # Reordering beams, or dropping finished rows, copies the caches.
    decoder = 2 * slots * sizer.slot_bytes(length)
    kernel = config.emb_dim * config.num_heads * config.head_dim * execution.kernel_bytes
    mlp = (
        (1 + len(config.mlp_activations)) * config.emb_dim * config.mlp_dim * execution.kernel_bytes
    )
    gathered_layer = (8 * kernel + mlp) // mesh.model if mesh.fsdp > 1 else 0
    running = pool_rows * sizer.row_bytes(length) + bias + gathered_layer + max(encoder, decoder)
    # While the model is built, the decoder's key and value kernels exist in two layouts.
    loading = 4 * config.num_decoder_layers * kernel // mesh.weight_shards
    return max(running, loading)
