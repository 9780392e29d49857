"""`python -m hmmkit`."""

from hmmkit.cli import main

main()
