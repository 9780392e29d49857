"""The errors and the warning that hmmkit raises."""


class ModelError(ValueError):
    """A parameter or an option is wrong. The message names it."""


class DataError(ValueError):
    """The data cannot be used. The message names the sequence, row, column and value."""


class DeviceError(RuntimeError):
    """The GPU is missing, too small, or cannot run this model. The message says what to do."""


class FitWarning(UserWarning):
    """A fit is valid, but something about it deserves a look."""


class ImpossibleRow(Exception):
    """No path explains the rows up to `row`. Engines raise it; the model turns it into a DataError."""

    def __init__(self, row: int) -> None:
        super().__init__(row)
        self.row = row
