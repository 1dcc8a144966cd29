"""Generates CUDA C++ for the groups of loops that Inductor's scheduler has fused."""
