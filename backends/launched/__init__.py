"""Engines that Stoker runs itself: launching, supervising, and keeping their state."""
