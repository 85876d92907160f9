"""The stand-ins need no torch, and transformers takes seconds longer to import with it."""

import sys

sys.modules["torch"] = None
