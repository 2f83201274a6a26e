"""OpenAI's chat completions, which is also the form that the other dialects are translated to."""
