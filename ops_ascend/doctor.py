"""The entry point of `python -m ops_ascend.doctor`, which checks every operator on a device."""

import sys

from ops_ascend.verify.doctor import main

if __name__ == "__main__":
    sys.exit(main())
