"""The base classes, layers, sampler and trainer that the backends share."""
