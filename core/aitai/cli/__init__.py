"""The command line, and the options and output that the commands of plugins share with it."""

from aitai.cli.root import main
from aitai.cli.shared import (
    describe_episode,
    echo,
    json_option,
    kind_option,
    level_option,
    print_json,
    print_table,
    seed_option,
    set_option,
)
from aitai.store.folders import new_folder, require_empty

__all__ = [
    "describe_episode",
    "echo",
    "json_option",
    "kind_option",
    "level_option",
    "main",
    "new_folder",
    "print_json",
    "print_table",
    "require_empty",
    "seed_option",
    "set_option",
]
