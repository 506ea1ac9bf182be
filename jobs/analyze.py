"""spark-submit jobs/analyze.py --edges TABLE --output DIR [options]"""

import sys

try:
    from graphpipe.cli import main
except ModuleNotFoundError as error:
    sys.exit(f"Error: {error} in {sys.executable}. Install graphpipe there, or set PYSPARK_PYTHON.")

if __name__ == "__main__":
    sys.exit(main(["analyze", *sys.argv[1:]]))
