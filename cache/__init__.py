"""Pure prefix logic: what a prompt is made of, and what prompts have in common."""
