"""The application: commands, config, HTTP, API dialects, the request pipeline and the accounts."""
