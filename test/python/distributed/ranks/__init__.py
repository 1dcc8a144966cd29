"""Checks that every rank of a torchrun launch runs together. test_torch_distributed.py starts them."""
