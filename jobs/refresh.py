"""spark-submit jobs/refresh.py DIR --from RUN [options]"""

import sys

try:
    from graphpipe.cli import main
except ModuleNotFoundError as error:
    sys.exit(f"Error: {error} in {sys.executable}. Install graphpipe there, or set PYSPARK_PYTHON.")

if __name__ == "__main__" and (status := main(["refresh", *sys.argv[1:]])):
    sys.exit(status)  # A notebook would show even a 0 as a failure.
