"""A Hugging Face model with a LoRA adapter: loading, sampling and gradients, for both loops."""
