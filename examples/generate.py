"""Generates text with a pretrained model on mydev."""

import torch
import torch_mydev  # noqa: F401
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"

tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForCausalLM.from_pretrained(MODEL).to("mydev")
prompt = tokenizer("The best thing about a new device is", return_tensors="pt")
tokens = model.generate(**prompt.to("mydev"), max_new_tokens=16, pad_token_id=tokenizer.eos_token_id)

print(tokenizer.decode(tokens[0]))
print(f"Ran on {tokens.device}, engine: {torch.mydev.engine()}")
