"""Makes sure that there is a Chromium for the tests: the system's, Debian's, or else Playwright's own."""

import os
import shutil
import subprocess
import sys

from tests.browser.lab import chromium

if __name__ == "__main__" and not chromium():
    if shutil.which("apt-get") and os.geteuid() == 0:
        subprocess.run(["apt-get", "update", "-qq"], check=False)
        subprocess.run(["apt-get", "install", "-y", "-qq", "chromium", "fonts-dejavu-core"], check=False)
    if not chromium():
        subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], check=True)
