"""PyTorch's operator database, OpInfo, run on mydev against the CPU."""
