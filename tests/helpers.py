def iterate_batches(batches):
    """Yield the batches of one epoch."""
    return map(batches.get_batch, batches.shuffle_and_shard())
