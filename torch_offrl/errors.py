"""The error that is shown to users as one line."""


class InputError(ValueError):
    """A setting or a file that cannot be used. The message names the cause."""


class DivergenceWarning(RuntimeWarning):
    """Some fits did not converge, so their scores are empty."""


def one_line(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    message = " ".join(str(error).split())
    return message if isinstance(error, InputError) else f"{type(error).__name__}: {message}"
