"""``python -m faircover``, which is also what ``torchrun -m`` starts."""

from faircover.cli import main

if __name__ == "__main__":
    main()
