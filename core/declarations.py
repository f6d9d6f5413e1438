"""What a plugin's class declares about its own methods."""


def withdraw_if_overridden(cls: type, declaration: str, *methods: str) -> None:
    """Set ``declaration`` to False if ``cls`` inherits it, but has other ``methods`` than the class
    that made it. A subclass of which it is still true declares it again.
    """
    declarer = next(base for base in cls.__mro__ if declaration in vars(base))
    if any(getattr(cls, name) is not getattr(declarer, name, None) for name in methods):
        setattr(cls, declaration, False)
