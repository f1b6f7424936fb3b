"""Files that go out to annotators, and those that come back."""
