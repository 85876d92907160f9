"""`aitai doctor`, on the folders that a run writes to."""

from support.cli import sets
from support.plugins import QUICK


def test_each_folder_that_cannot_be_written_is_named(aitai, tmp_path):
    # Root may write to any folder, but nobody can write beneath a file.
    (home := tmp_path / "home").touch()
    variables = ["XDG_CACHE_HOME", "XDG_STATE_HOME"]
    aitai.env |= dict.fromkeys(variables, str(home)) | {"AITAI_HIDDEN_SEED": ""}
    report = aitai.json("doctor", *sets(QUICK), code=1)
    checks = [each for each in report["checks"] if each["name"] == "home folder"]
    for check, variable in zip(checks, variables, strict=True):
        assert not check["passed"] and str(home) in check["detail"] and variable in check["detail"]
