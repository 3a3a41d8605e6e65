"""What is public stays supported, so it changes only on purpose."""

from tests.surface import listing


def test_the_public_names_are_those_pinned():
    """`make lint` checks Rust's, since rustdoc can then use what clippy has compiled."""
    assert listing.differences(listing.python) == []
