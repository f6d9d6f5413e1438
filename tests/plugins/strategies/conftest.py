import pytest


@pytest.fixture
def spy(monkeypatch):
    """``spy(owner, name)`` gives a list that gains the arguments and the result of each call."""

    def watch(owner, name):
        calls, original = [], getattr(owner, name)

        def watched(*arguments, **options):
            result = original(*arguments, **options)
            calls.append(((*arguments, *options.values()), result))
            return result

        monkeypatch.setattr(owner, name, watched)
        return calls

    return watch
