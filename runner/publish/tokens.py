"""Tokens that are fit to be sent."""

import re

from runner.errors import UsageError


def checked_token(token: str | None, what: str) -> str:
    """Checked before it is used, because HTTP libraries quote a malformed header in their errors."""
    token = (token or "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise UsageError(f"{what} holds a space or a character that no token has.")
    return token
