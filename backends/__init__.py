"""Everything that touches an engine: relaying, launching, supervising, and getting models."""
