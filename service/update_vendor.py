"""Copies others' code for the web pages into ui/static/vendor/. Needs npm and pip.

To upgrade one, change its version here, run this, and run tests/ui and tests/service.
"""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

VENDOR = Path(__file__).parent / "onnxkiln_service/ui/static/vendor"
NPM = ("npm", "pack", "--silent")
PIP = (sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary", ":all:")

# For each folder: the command that downloads its package, and the files to take from that.
PACKAGES = {
    "ace": (
        (*NPM, "ace-builds@1.44.0"),
        (
            "package/LICENSE",
            "package/src-min-noconflict/ace.js",
            "package/src-min-noconflict/ext-searchbox.js",
            "package/css/ace.css",
            "package/css/main-26.png",  # closes the search box
        ),
    ),
    "client-zip": ((*NPM, "client-zip@2.5.1"), ("package/LICENSE.txt", "package/index.js")),
    # Netron's fork of dagre. Its wheel has no licence file, so the one here is kept by hand.
    "dagre": ((*PIP, "netron==9.3.8"), ("netron/dagre.js",)),
    "swagger-ui": (
        (*NPM, "swagger-ui-dist@5.34.0"),
        (
            "package/LICENSE",
            "package/NOTICE",
            "package/swagger-ui-bundle.js",
            "package/swagger-ui-bundle.js.LICENSE.txt",
            "package/swagger-ui.css",
        ),
    ),
}


def main() -> None:
    for name, (download, files) in PACKAGES.items():
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(download, cwd=folder, check=True)
            (archive,) = Path(folder).iterdir()
            shutil.unpack_archive(archive, folder, "zip" if archive.suffix == ".whl" else "gztar")
            (VENDOR / name).mkdir(parents=True, exist_ok=True)
            for file in files:
                shutil.copyfile(Path(folder, file), VENDOR / name / Path(file).name)


if __name__ == "__main__":
    main()
