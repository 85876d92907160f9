import shutil
import sys
from pathlib import Path

from prime_rl import config, note

assert sys.argv[3:] == ["--dry-run"]
note("rl", config=config())
for name in ("trainer", "orchestrator", "envs/train/job"):
    path = Path(config()["output_dir"], "configs", f"{name}.toml")
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(sys.argv[2], path)
