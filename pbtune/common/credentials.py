"""Keeps the passwords and tokens in an address out of what is printed or stored."""

import re
from urllib.parse import quote, unquote

_PUBLIC_OPTIONS = ("host", "port", "sslmode", "sslrootcert", "driver")
_CREDENTIALS = re.compile(r"(?<=://)(.*)@")


def public_form(uri: str) -> str:
    """Return the address without the user, the password and whatever in the query may be secret."""
    address, _, query = _CREDENTIALS.sub("", uri).partition("?")
    kept = "&".join(pair for pair in query.split("&") if pair.partition("=")[0] in _PUBLIC_OPTIONS)
    return f"{address}?{kept}" if kept else address


def has_secrets(uri: str) -> bool:
    return public_form(uri) != uri


def scrubbed(text: str, uri: str) -> str:
    """Return `text` without anything secret from `uri`, however a library has quoted it."""
    user = match.group(1) if (match := _CREDENTIALS.search(uri)) else ""
    query = _CREDENTIALS.sub("", uri).partition("?")[2]
    secrets = [user, *user.split(":", 1), query, *(pair.partition("=")[2] for pair in query.split("&"))]
    for secret in sorted(
        {form for each in secrets if each for form in (each, unquote(each), quote(each))},
        key=len,
        reverse=True,
    ):
        text = text.replace(secret, "***")
    return text
