"""`python -m onnxkiln_service.cli`, which is how release 0.1 ran without its script."""

import sys

from onnxkiln.cli import main

if __name__ == "__main__":
    sys.exit(main())
