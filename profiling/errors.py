"""The one exception that reaches users."""


class ProfileError(Exception):
    """Bad input. The message names the file and the cause, and is fit to show as it is."""
