"""`python -m dprox`."""

import sys

from dprox.cli import main

if __name__ == "__main__":
    sys.exit(main())
