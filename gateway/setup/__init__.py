"""Making a first config: from what is on this machine, or from another gateway's."""
