"""The one exception that every verifier raises."""


class VerificationError(Exception):
    """A fault in `kc`, caught before it could become wrong code. It is never the user's mistake."""
