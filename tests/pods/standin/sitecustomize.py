"""The stand-ins need no torch, and transformers takes seconds longer to import with it."""

import sys
import types

sys.modules["torch"] = None
if "onboard.trainer" in sys.orig_argv:
    sys.modules["torch"] = types.SimpleNamespace(manual_seed=lambda seed: sys.argv.append(seed))
    sys.modules["torch.optim"] = types.SimpleNamespace()
    sys.modules["torch.optim.optimizer"] = types.SimpleNamespace(
        register_optimizer_step_pre_hook=id
    )
