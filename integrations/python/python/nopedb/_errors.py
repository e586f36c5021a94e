"""The exceptions. Each has the engine's message, which names the file and offset where there is one."""


class Error(Exception):
    """The base of all errors of the engine."""


class InvalidInputError(Error, ValueError):
    """An argument is past a limit or makes no sense."""


class IoError(Error, OSError):
    """The operating system failed an operation. A write that fails so has changed nothing."""


class WritesStoppedError(IoError):
    """The outcome of a write or sync is in doubt. Reads go on; reopen to write again."""


class CorruptError(Error):
    """Stored bytes are damaged, or a file is missing."""


class FormatError(Error):
    """The folder holds no database, or the data is in a newer format."""


class LockedError(Error):
    """Another writer has the database open."""


class ReadOnlyError(Error):
    """The database was opened read-only."""


class ClosedError(Error, ValueError):
    """The database, snapshot or transaction has ended, or the handle was inherited by a fork."""


class ConflictError(Error):
    """Another write has changed what a transaction read. Nothing was written; begin it again."""


class PositionLostError(Error):
    """The changes after a position are no longer kept. Start again from a backup."""
