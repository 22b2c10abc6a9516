"""The parts that MemT5 adds to T5."""
