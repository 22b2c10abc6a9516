"""Records as people read them: in a terminal, a page or a notebook."""
