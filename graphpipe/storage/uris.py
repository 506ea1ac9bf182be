"""Keep credentials out of URIs, which reach manifests and logs."""

import re

from graphpipe.errors import InputError

_SECRET = re.compile(r"://[^/@]*:[^@]*@|://[^?]*\?.*(key|secret|token|sig)\w*=", re.I)


def without_credentials(text: str) -> str:
    if _SECRET.search(text):
        raise InputError(
            "Take the credentials out of the URI. Give them in Spark's settings, or in the store's "
            "own variables, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    return text
