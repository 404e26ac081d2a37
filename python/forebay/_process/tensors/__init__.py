"""Batched envs in torch tensors or JAX arrays, and the policies that act on them."""
