"""The refusals. Each message gives the cause and the remedy, and the file if one is at fault."""


class BridgeError(Exception):
    """The base of every refusal."""


class ArgumentError(BridgeError, ValueError):
    """An argument that the model cannot take."""


class OldFormatError(BridgeError):
    """A file that the library reads only once it is migrated."""
