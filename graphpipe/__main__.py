import sys

from graphpipe.cli import main

if status := main():
    sys.exit(status)  # A notebook would show even a 0 as a failure.
