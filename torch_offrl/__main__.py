"""`python -m torch_offrl` is `offrl`."""

import sys

from torch_offrl.app.cli import main

if __name__ == "__main__":
    sys.exit(main())
