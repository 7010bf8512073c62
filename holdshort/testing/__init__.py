"""The `holdshort` pytest fixture: workflows on the real engine and a real database, with no server and no sleeping."""
