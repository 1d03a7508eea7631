"""Finding a site's plugins, and running each on copies of its own."""
