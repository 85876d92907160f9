"""SkyRL imports PyTorch, which its JAX backend uses only for images."""

# A version this low tells transformers to do without it.
__version__ = "0"
