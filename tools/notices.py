"""Copies the licences of what the wheel links, from the packages that are installed.

usage: notices.py CONDA_PREFIX DESTINATION DEBIAN_PACKAGE...
"""

import importlib.metadata
import json
import re
import shutil
import sys
from pathlib import Path

COMMON = Path("/usr/share/common-licenses")


def copy_from_conda(prefix: Path, destination: Path) -> None:
    records = [json.loads(x.read_text()) for x in prefix.glob("conda-meta/*.json")]
    folders = {each["name"]: Path(each["extracted_package_dir"]) for each in records}
    for name in "llvmdev", "mlir":
        shutil.copytree(folders[name] / "info" / "licenses", destination / name)
    # That is the exception to the GPL under which GCC's runtimes are linked.
    shutil.copytree(prefix / "share/licenses/libstdc++", destination / "libstdc++")
    shutil.copy(COMMON / "GPL-3", destination / "libstdc++")


def copy_from_debian(name: str, destination: Path) -> None:
    """Debian's notices refer to the usual licences instead of quoting them."""
    notice = Path("/usr/share/doc", name, "copyright")
    (folder := destination / name).mkdir()
    shutil.copy(notice, folder)
    for common in re.findall(rf"{COMMON}/([\w.-]*\w)", notice.read_text()):
        shutil.copy(COMMON / common, folder)


def copy_from_python(name: str, destination: Path) -> None:
    (folder := destination / name).mkdir()
    for file in importlib.metadata.files(name) or []:
        if file.name == "LICENSE":
            shutil.copy(file.locate(), folder)


def main() -> None:
    prefix, destination = map(Path, sys.argv[1:3])
    copy_from_conda(prefix, destination)
    copy_from_python("nanobind", destination)
    for name in sys.argv[3:]:
        copy_from_debian(name, destination)


if __name__ == "__main__":
    main()
