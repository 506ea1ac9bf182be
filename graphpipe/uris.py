"""Keep credentials out of URIs, which reach manifests and logs."""

import re

from graphpipe.errors import InputError

_SECRET = re.compile(r"://[^/@]*:[^@]*@|://[^?]*\?.*(key|secret|token|signature)\w*=", re.I)


def without_credentials(text: str) -> str:
    if _SECRET.search(text):
        raise InputError(
            "Take the credentials out of the URI. Give them in AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or in Spark's settings."
        )
    return text
