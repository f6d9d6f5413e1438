"""The ``tilted`` strategy: a score learned to be fair, then certified on other rows."""
