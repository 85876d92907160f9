"""The forward pass that computes a shared prefix once, for the Llama and Qwen architectures."""
