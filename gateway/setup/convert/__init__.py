"""Another gateway's config as Stoker's, for `stoker init --from`."""
