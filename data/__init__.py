"""From users' files to rows of one schema."""
