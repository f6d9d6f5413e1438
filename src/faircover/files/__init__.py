"""Tables on disk: reading and writing them, and the jobs that go from file to file."""
