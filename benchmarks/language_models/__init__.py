"""Language models as people ship them, in plain transformers, beside stock PyTorch and llama.cpp."""
