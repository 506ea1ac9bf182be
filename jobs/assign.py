"""spark-submit jobs/assign.py --edges TABLE --output TABLE --parts K [options]"""

import sys

try:
    from graphpipe.cli import main
except ModuleNotFoundError as error:
    sys.exit(f"Error: {error} in {sys.executable}. Install graphpipe there, or set PYSPARK_PYTHON.")

if __name__ == "__main__" and (status := main(["assign", *sys.argv[1:]])):
    sys.exit(status)  # A notebook would show even a 0 as a failure.
