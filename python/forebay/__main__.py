"""The `forebay` command, which hands over to the program that the package carries."""

import os
import sys

from forebay._client import PROGRAM


def main() -> None:
    os.execv(PROGRAM, ["forebay", *sys.argv[1:]])


if __name__ == "__main__":
    main()
