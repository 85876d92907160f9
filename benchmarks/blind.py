"""Prints how far the best blind rule gets beyond the most common answer, for each family."""

import aitai
from aitai.testing import family as checks

TASKS = 10

if __name__ == "__main__":
    for name in aitai.list_plugins("task_family"):
        family = aitai.create_plugin("task_family", name)
        for level in checks.LEVELS if getattr(family, "blind_rules", True) else ():
            found = [checks.best_blind_rule(checks.Case(family, i, level)) for i in range(TASKS)]
            print(f"{name}, {level}: {max(best - usual for _, best, usual, _ in found):+.2f}")
