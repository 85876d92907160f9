"""Downloads the locked uv from PyPI into a folder, and prints its path. Any Python 3 will do."""

import hashlib
import io
import os
import platform
import re
import sys
import zipfile
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen


def fetch(folder: Path) -> Path:
    lock = Path(__file__).resolve().parents[1] / "requirements.lock"
    [version] = re.findall(r"^uv==([\d.]+)", lock.read_text(), re.MULTILINE)
    index = os.environ.get("PIP_INDEX_URL", "https://pypi.org/simple").rstrip("/") + "/uv/"
    system = "macosx" if sys.platform == "darwin" else "manylinux"
    wheel = rf"uv-{re.escape(version)}-py3-none-{system}[\d_]+{platform.machine()}\."
    page = urlopen(index, timeout=60).read().decode()
    found = re.search(rf'href="([^"]*{wheel}[^"#]*)#sha256=(\w+)', page)
    if not found:
        raise OSError("there is no build for this machine")
    data = urlopen(urljoin(index, found[1]), timeout=60).read()
    if hashlib.sha256(data).hexdigest() != found[2]:
        raise OSError("the download is damaged")
    path = Path(zipfile.ZipFile(io.BytesIO(data)).extract(f"uv-{version}.data/scripts/uv", folder))
    path.chmod(0o755)
    return path


if __name__ == "__main__":
    try:
        sys.stdout.write(str(fetch(Path(sys.argv[1]))))
    except OSError as error:
        sys.exit(f"Could not download uv ({error}). Install it: https://docs.astral.sh/uv/")
