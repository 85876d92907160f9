"""Runs prime-rl's trainer with a seed for the adapter's first weights, which it has no key for."""

import os

import torch
from prime_rl.entrypoints.trainer import main

if __name__ == "__main__":
    torch.manual_seed(int(os.environ["AITAI_SEED"]))
    main()
