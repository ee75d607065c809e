"""Which files a source has, and what their names and side files say."""
