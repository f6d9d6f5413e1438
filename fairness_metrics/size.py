"""Equal set size, which people downstream feel more than coverage (Cresswell et al. 2025)."""

from faircover.core.interfaces.metric import Size


class SizeParity(Size):
    """E[labels in the set | group]. Its closeness is a number of labels."""
