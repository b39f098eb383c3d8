"""The figures of matching one record against another: for all pairs, for a protocol, and within groups."""
