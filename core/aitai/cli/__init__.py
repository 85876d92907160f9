"""The command line, and the options and output that the commands of plugins share with it."""

from types import ModuleType as _Module

from aitai.cli.root import main as main
from aitai.cli.shared import describe_episode as describe_episode
from aitai.cli.shared import echo as echo
from aitai.cli.shared import json_option as json_option
from aitai.cli.shared import kind_option as kind_option
from aitai.cli.shared import level_option as level_option
from aitai.cli.shared import print_json as print_json
from aitai.cli.shared import print_table as print_table
from aitai.cli.shared import seed_option as seed_option
from aitai.cli.shared import set_option as set_option
from aitai.cli.shared import task_settings as task_settings
from aitai.store.folders import new_folder as new_folder
from aitai.store.folders import require_empty as require_empty
from aitai.store.folders import results_folder as results_folder

__all__ = [name for name, it in globals().items() if name[0] != "_" and type(it) is not _Module]
