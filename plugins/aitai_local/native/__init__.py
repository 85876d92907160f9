"""Our own kernels for the layers of a Llama or Qwen model, on an x86 CPU.

In PyTorch, a small model's matrix products may take only a third of its time. The rest goes to
the many small operations between them. Here one call runs all the layers, without Python's lock.

This folder can be deleted. The PyTorch layers, which it is tested against, then do the work.
"""
